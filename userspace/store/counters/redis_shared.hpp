#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "policy/policy.hpp"
#include "store/counters/backlog.hpp"
#include "store/counters/counters.hpp"
#include "store/counters/known_quotas.hpp"
#include "store/counters/limit_copies.hpp"
#include "store/counters/memory_counters.hpp"
#include "store/counters/redis_clock.hpp"
#include "store/counters/redis_keys.hpp"

namespace headgate {

using Deadline = std::chrono::steady_clock::time_point;

// Whether Redis takes writes. Any failure takes it down, and only a probe brings it back.
class RedisHealth {
 public:
  void note_failure(const std::string& why);
  // True for one caller at a time: about once a second, and more often while down.
  [[nodiscard]] bool claim_probe();
  void note_probe_passed();
  // Empty for one that does not evict.
  void note_eviction_policy(const std::string& policy);
  void suspend(const std::string& reason);
  void resume();
  // Takes no lock.
  [[nodiscard]] bool suspended() const { return suspended_.load(); }
  void report(CountersHealth& health) const;

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> suspended_ = false;
  std::string suspension_reason_;
  std::string eviction_policy_;
  std::optional<std::string> failure_;
  Deadline failed_at_;
  Deadline probed_at_;
};

// What the Redis stores of one process share. Any thread may call.
class RedisShared {
 public:
  RedisShared(const StorePolicy& store_policy, Clock host_clock, TimeSource source);

  // Forgets all that would be written to Redis.
  void discard() {
    known.clear();
    backlog.clear();
  }
  // Adds its figures.
  void report(CountersHealth& figures) const;
  [[nodiscard]] Deadline next_deadline() const {
    return std::chrono::steady_clock::now() + policy.timeout;
  }

  const StorePolicy policy;
  RedisClock clock;
  RedisKeys keys;
  LimitCopies limits;
  MemoryCounters local;  // on Redis's clock, whatever this host's says
  KnownQuotas known;
  Backlog backlog;
  RedisHealth health;
  std::atomic<std::uint64_t> written_back = 0;
  std::atomic<bool> has_write_back = false;  // one thread does it for all
};

}  // namespace headgate
