#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "transport/sqlite/state_database.hpp"

namespace headgate {

enum class OnDiskFailure : std::uint8_t {
  kRefuse,        // the database is the only copy, so a change must be on the disk
  kHoldInMemory,  // the fleet has made the change, so it must apply here too
};

// The database's records, with those that wait in memory while the disk fails. Any thread may call.
class RecordWriter {
 public:
  RecordWriter(StateDatabase& database, OnDiskFailure on_failure)
      : database_(database), on_failure_(on_failure) {}

  // These are as the database's. With kRefuse, a failure throws StoreUnavailable.
  void write(std::vector<Record>& records, StateDatabase::Write how,
             const StateDatabase::Settings& settings);
  void read(const std::function<void(const Record&)>& visit, RecordKind first_kind) const;

  // Saves what waits, if the disk allows.
  void retry();
  // Empty when nothing waits.
  [[nodiscard]] std::string failure() const;

 private:
  struct Unsaved {
    std::string value;
    std::int64_t version = 0;
    std::int64_t keep_until_us = 0;
  };
  using UnsavedRecords = std::map<std::pair<RecordKind, std::string>, Unsaved>;

  static Record view(const UnsavedRecords::value_type& entry);
  bool hold(const Record& record, StateDatabase::Write how);
  // Returns whether more is left that may be saved now.
  bool save_some();
  void set_failure(std::string why);

  StateDatabase& database_;
  OnDiskFailure on_failure_;

  mutable std::mutex mutex_;
  bool holding_ = false;
  UnsavedRecords records_;
  StateDatabase::Settings settings_;  // saved last, since they say how far the records have come

  mutable std::mutex failure_mutex_;  // never held while the disk is waited for
  std::string failure_;
};

}  // namespace headgate
