#include "store/counters/redis_shared.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr auto kProbeInterval = std::chrono::seconds(1);
// Also how long no call must have failed before Redis counts as back.
constexpr auto kProbeIntervalWhileDown = std::chrono::milliseconds(200);

}  // namespace

void RedisHealth::note_failure(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (!failure_) spdlog::warn("deciding without Redis: {}", printable(why));
  failure_ = why;
  failed_at_ = std::chrono::steady_clock::now();
}

bool RedisHealth::claim_probe() {
  const std::lock_guard lock(mutex_);
  const Deadline now = std::chrono::steady_clock::now();
  if (now - probed_at_ < (failure_ ? kProbeIntervalWhileDown : kProbeInterval)) return false;
  probed_at_ = now;
  return true;
}

void RedisHealth::note_probe_passed() {
  const std::lock_guard lock(mutex_);
  if (!failure_ || std::chrono::steady_clock::now() - failed_at_ < kProbeIntervalWhileDown) return;
  failure_.reset();
  spdlog::info("deciding with Redis again");
}

void RedisHealth::note_eviction_policy(const std::string& policy) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(eviction_policy_, policy) == policy || policy.empty()) return;
  spdlog::warn("Redis may evict counters: its maxmemory-policy is {}; set it to noeviction",
               printable(policy));
}

void RedisHealth::suspend(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  suspension_reason_ = reason;
  suspended_ = true;
}

void RedisHealth::resume() { suspended_ = false; }

void RedisHealth::report(CountersHealth& health) const {
  const std::lock_guard lock(mutex_);
  health.eviction_policy = eviction_policy_;
  health.up = !failure_ && !suspended_;
  health.failure = failure_.value_or(suspended_ ? suspension_reason_ : "");
}

RedisShared::RedisShared(const StorePolicy& store_policy, Clock host_clock, TimeSource source)
    : policy(store_policy),
      clock(std::move(host_clock), source),
      keys(store_policy),
      local({.counter_bytes = policy.max_memory_bytes / 2,
             .ticket_bytes = policy.max_memory_bytes / 16},
            [this] { return clock.now(); }),
      known(policy.max_memory_bytes / 4, limits),
      backlog(policy.max_memory_bytes / 16 * 3, limits) {}

void RedisShared::report(CountersHealth& figures) const {
  known.report(figures);
  backlog.report(figures);
  health.report(figures);
  figures.written_back = written_back;
}

}  // namespace headgate
