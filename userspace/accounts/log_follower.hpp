#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "accounts/fleet_identity.hpp"
#include "accounts/late_bans.hpp"
#include "accounts/local_replica.hpp"
#include "accounts/managed_account_store.hpp"
#include "accounts/shared_log.hpp"

namespace headgate {

// Redis holds a fleet that is not this host's.
class ForeignFleet : public LogUnavailable {
 public:
  using LogUnavailable::LogUnavailable;
};

// Keeps a replica and the shared log in step, in both directions.
class LogFollower {
 public:
  // `address` is redis_address() of the log. A host that `has_accounts` has something to leak.
  LogFollower(SharedLog& log, LocalReplica& replica, StateDatabase& database, Clock clock,
              std::string address, bool has_accounts);

  // For one thread at a time:

  // Afterwards the replica has all that the log had, and the log all that the replica has.
  void catch_up();
  // Directly after catch_up(). Returns false if the conditions were not met.
  bool append(const RecordBatch& batch, const SharedLog::ChunkedPayload& payload,
              SharedLog::AppendConditions conditions);
  // After catch_up() has thrown ForeignFleet: makes the replica one of that fleet.
  // Returns what it has dropped.
  Warnings join(OwnRecords own);
  // The last entry that the replica has, with all before it.
  [[nodiscard]] const LogEntry& position() const { return position_; }

  // For any thread, at any time:

  // Appends and applies the batch without catching up. Only for a host that may_write().
  void append_ahead(const RecordBatch& batch, const SharedLog::ChunkedPayload& payload);
  // Applies bans or promotions here, and leaves it to a later catch_up() to send them.
  void hold_back(const RecordBatch& batch);
  // Grows whenever the replica may have held something that the log did not.
  [[nodiscard]] std::uint64_t divergences() const { return divergences_; }
  // Whether this Redis is known to be the fleet's own.
  [[nodiscard]] bool may_write() const { return may_write_; }
  [[nodiscard]] bool was_ever_in_step() const { return was_ever_in_step_; }

 private:
  // The records of several entries, with the bytes that they refer to.
  struct Download {
    // Returns false if the entry's records are gone.
    bool add(SharedLog& log, const LogEntry& entry);

    std::vector<Record> records;
    std::deque<RecordBatch> batches;
    LogEntry last;
    std::optional<LogEntry> unreadable;
  };
  // The head of a log that was found to be another fleet's.
  struct Refusal {
    LogEntry head;
    std::chrono::steady_clock::time_point at;
  };

  bool follow_to(const LogEntry& head, LateBans& late_bans);
  Download download_everything();
  void compare_everything(LateBans& late_bans);
  [[noreturn]] void discard_broken(Download fleet);
  [[noreturn]] void refuse(const LogEntry& head);
  [[nodiscard]] bool is_still_refused(const LogEntry& head) const;
  [[nodiscard]] ForeignFleet foreign_fleet() const;
  void restore(const RecordBatch& missing, LogEntry& last);
  RecordBatch read_unsent();
  void send_held_back();
  void advance(LogEntry to, std::vector<Record> records);
  StateDatabase::Settings note_in_step();

  SharedLog& log_;
  LocalReplica& replica_;
  Clock clock_;
  const std::string address_;
  FleetHistory history_;
  std::optional<Refusal> refusal_;
  LogEntry position_;  // no token: unknown
  Instant saved_at_;

  std::mutex unsent_mutex_;  // for the next two
  // The version from which on the fleet may lack bans and promotions. 0: it has them all.
  std::int64_t unsent_since_ = 0;
  std::uint64_t hold_backs_ = 0;

  std::atomic<std::uint64_t> divergences_ = 0;
  std::atomic<bool> may_write_;
  std::atomic<bool> was_ever_in_step_;
};

}  // namespace headgate
