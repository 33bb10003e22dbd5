#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "accounts/record_batch.hpp"
#include "config/policy.hpp"
#include "model/account_store.hpp"
#include "transport/redis/blocking_client.hpp"

namespace headgate {

// Redis is away, refuses, or cannot be used just now.
class LogUnavailable : public StoreUnavailable {
 public:
  using StoreUnavailable::StoreUnavailable;
};

// An append was sent, and no answer came.
class UnknownOutcome : public LogUnavailable {
 public:
  using LogUnavailable::LogUnavailable;
};

class UnknownLayout : public LogUnavailable {
 public:
  using LogUnavailable::LogUnavailable;
};

struct LogEntry {
  std::int64_t sequence = 0;
  // Random. A Redis that lost data reuses sequence numbers, but never tokens.
  std::string token;
  std::string previous_token;
  std::string keys_token;    // of the latest entry that changed keys or tenants
  std::int64_t version = 0;  // for those of its records that have none
  Instant log_born_at;
  std::int64_t weight = 0;       // of the log, from the last checkpoint to here
  std::int64_t base_weight = 0;  // of that checkpoint
  bool is_checkpoint = false;    // it repeats what came before
  std::int64_t chunks = 0;       // 0: the records are in the entry itself
  std::string records;
};

// The fleet's changes in order, in Redis. No command costs Redis more than a chunk's worth of work,
// however large the change. Any thread may call. All that talks to Redis throws LogUnavailable.
class SharedLog {
 public:
  SharedLog(const RedisPolicy& policy, const std::string& prefix);

  void start();
  void stop();

  // Marks the layout where there is no mark. Throws UnknownLayout where there is another.
  void check_layout();

  // An empty log gives an entry with sequence 0.
  LogEntry head();
  // Some of them, and none only at the end.
  std::vector<LogEntry> entries_after(std::int64_t sequence);
  // Nothing if they are gone: trimmed since, or evicted.
  std::optional<RecordBatch> records_of(const LogEntry& entry);
  // Returns when there is a later entry or the time is up. Says whether Redis answered.
  bool wait_after(std::int64_t sequence, Micros at_most);

  // A batch made ready for append(). A large one is uploaded, where nobody sees it yet, and is
  // withdrawn unless it is appended.
  class ChunkedPayload {
   public:
    ChunkedPayload(SharedLog& log, const RecordBatch& batch);
    ~ChunkedPayload();
    ChunkedPayload(const ChunkedPayload&) = delete;
    ChunkedPayload& operator=(const ChunkedPayload&) = delete;

    static bool is_uploaded(const RecordBatch& batch);

   private:
    friend class SharedLog;
    void withdraw();
    SharedLog& log_;
    const RecordBatch& batch_;
    std::string token_;
    std::size_t chunks_ = 0;
  };

  struct AppendConditions {
    std::int64_t lowest_version = 0;
    bool changes_keys = false;
    std::optional<std::string> keys_token;  // which the head must have
    const LogEntry* covers = nullptr;       // for a checkpoint: up to here the log is dropped
  };
  // Nothing if the conditions were not met.
  std::optional<LogEntry> append(const ChunkedPayload& payload, const AppendConditions& conditions);

  // Keeps hosts from all doing the same large upload. Nothing depends on it for correctness.
  class CompactionLock {
   public:
    explicit CompactionLock(SharedLog& log);
    ~CompactionLock();
    CompactionLock(const CompactionLock&) = delete;
    CompactionLock& operator=(const CompactionLock&) = delete;
    explicit operator bool() const { return granted_; }

   private:
    SharedLog& log_;
    bool granted_;
  };

  // Deletes the log if it still has this entry but not its records. The hosts then write a new one.
  bool discard_if_broken(const LogEntry& entry);
  // Deletes the payloads of entries that are gone.
  void sweep();

  // Keys are used far too often for the log, so their last uses lie beside it, in a sorted set.
  void raise_last_uses(const LastUses& uses);
  // Raises each time to the one in Redis.
  void read_last_uses(LastUses& uses);

 private:
  redis::Reply command(std::vector<std::string> words);
  [[nodiscard]] std::string key(std::string_view name) const { return stem_ + std::string(name); }
  [[nodiscard]] std::string payload_key(const std::string& token) const {
    return key("parcel:" + token);
  }

  std::string format_key_;
  std::string stem_;
  std::string log_key_;
  redis::BlockingClient client_;
  redis::BlockingClient waiter_;  // its connection is blocked most of the time
};

}  // namespace headgate
