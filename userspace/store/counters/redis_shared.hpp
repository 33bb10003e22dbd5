#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>

#include "policy/policy.hpp"
#include "store/counters/backlog.hpp"
#include "store/counters/counters.hpp"
#include "store/counters/memory_counters.hpp"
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
  void suspend(const std::string& reason);
  void resume();
  // Takes no lock.
  [[nodiscard]] bool suspended() const { return suspended_.load(); }
  void report(CountersHealth& health) const;

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> suspended_ = false;
  std::string suspension_reason_;
  std::optional<std::string> failure_;
  Deadline failed_at_;
  Deadline probed_at_;
};

// What the Redis stores of one process share. Any thread may call.
class RedisShared {
 public:
  RedisShared(const StorePolicy& store_policy, Clock clock, TimeSource source);

  // Keeps the local figures on Redis's clock, whatever this host's says.
  void note_redis_time(Instant redis_now);
  [[nodiscard]] Deadline next_deadline() const {
    return std::chrono::steady_clock::now() + policy.timeout;
  }

  const StorePolicy policy;
  const TimeSource time_source;
  const RedisKeys keys;
  MemoryCounters local;
  Backlog backlog;
  RedisHealth health;

 private:
  Clock host_clock_;
  std::atomic<Micros> redis_ahead_{};
};

}  // namespace headgate
