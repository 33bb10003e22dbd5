#include "store/counters/redis_shared.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr auto kProbeInterval = std::chrono::seconds(1);
// Also how long no call must have failed before Redis counts as back.
constexpr auto kProbeIntervalWhileDown = std::chrono::milliseconds(200);
// Smaller differences are the time that replies take.
constexpr Micros kClockTolerance = std::chrono::milliseconds(2);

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

void RedisHealth::suspend(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  suspension_reason_ = reason;
  suspended_ = true;
}

void RedisHealth::resume() { suspended_ = false; }

void RedisHealth::report(CountersHealth& health) const {
  const std::lock_guard lock(mutex_);
  health.up = !failure_ && !suspended_;
  health.failure = failure_.value_or(suspended_ ? suspension_reason_ : "");
}

RedisShared::RedisShared(const StorePolicy& store_policy, Clock clock, TimeSource source)
    : policy(store_policy),
      time_source(source),
      keys(store_policy),
      local({.counter_bytes = policy.max_memory_bytes / 4 * 3,
             .ticket_bytes = policy.max_memory_bytes / 16},
            [this] { return host_clock_() + redis_ahead_.load(std::memory_order_relaxed); }),
      backlog(policy.max_memory_bytes / 16 * 3),
      host_clock_(std::move(clock)) {}

void RedisShared::note_redis_time(Instant redis_now) {
  if (time_source == TimeSource::kClockForTests) return;
  const Micros ahead = redis_now - host_clock_();
  if (std::chrono::abs(ahead - redis_ahead_.load(std::memory_order_relaxed)) > kClockTolerance)
    redis_ahead_.store(ahead, std::memory_order_relaxed);
}

}  // namespace headgate
