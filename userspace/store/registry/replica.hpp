#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "limits/directory.hpp"
#include "store/registry/record_batch.hpp"
#include "store/sqlite/state_database.hpp"

namespace headgate {

// The settings that tie a database to a fleet.
inline constexpr const char* kFleetPrefixSetting = "fleet.prefix";
inline constexpr const char* kFleetPositionSetting = "fleet.position";  // empty: compare everything
inline constexpr const char* kFleetSeenSetting = "fleet.seen_at";

SigningKey random_ticket_key(Instant now);

// This host's records: they last in the database and show in the directory. One thread at a time
// may change it; any may call the const methods.
class Replica {
 public:
  // Fills the directory.
  Replica(StateDatabase& database, Directory& directory, Clock clock);

  // Throws DamagedRecord, and StoreUnavailable if the database fails. Then nothing has changed.
  void apply(std::vector<Record> records, StateDatabase::Write how,
             const StateDatabase::Settings& settings);
  // Stores a change that no other host has seen. Returns the version that it gave the records.
  std::int64_t apply_own(const RecordBatch& batch);
  // Cheap, unless ten seconds have passed.
  void forget_expired_now_and_then();

  [[nodiscard]] std::vector<SecretHash> ticket_keys() const;
  // The epoch, for a tier that no host names.
  [[nodiscard]] Instant promoted_until(const std::string& tier) const;
  [[nodiscard]] std::int64_t highest_version() const { return highest_version_; }

 private:
  struct Decoded;
  void show(Decoded decoded);
  void show_promoted_tiers(std::span<const PromotedTier> changed);

  StateDatabase& database_;
  Directory& directory_;
  Clock clock_;
  Instant swept_at_;
  std::atomic<std::int64_t> highest_version_ = 0;
  mutable std::mutex ticket_mutex_;
  std::set<SigningKey> ticket_keys_;
  mutable std::mutex tiers_mutex_;
  std::map<std::string, Instant> promoted_tiers_;
};

}  // namespace headgate
