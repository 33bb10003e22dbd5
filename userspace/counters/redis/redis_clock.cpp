#include "counters/redis/redis_clock.hpp"

#include <utility>

#include "counters/packing.hpp"

namespace headgate {
namespace {

// Smaller differences are the time that replies take.
constexpr Micros kClockTolerance = std::chrono::milliseconds(2);
constexpr Micros kSmallestStep = std::chrono::seconds(5);
constexpr Micros kRedisStepBelievedAfter = std::chrono::minutes(1);

Micros steady_time() {
  return std::chrono::floor<Micros>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

RedisClock::RedisClock(Clock host_clock, bool uses_redis_time)
    : host_clock_(std::move(host_clock)), uses_redis_time_(uses_redis_time) {}

Instant RedisClock::now() const {
  const Micros ahead = ahead_of_steady_.load(std::memory_order_relaxed);
  return ahead == kUnset ? host_clock_() : Instant(steady_time() + ahead);
}

void RedisClock::observe(Instant redis_time) {
  if (!uses_redis_time_) return;
  const Micros steady = steady_time();
  const Micros ahead = redis_time.time_since_epoch() - steady;
  const Micros believed = ahead_of_steady_.load(std::memory_order_relaxed);
  const Micros error = believed == kUnset ? kSmallestStep : std::chrono::abs(ahead - believed);
  const Micros since = stepped_since_.load(std::memory_order_relaxed);
  if (error > kSmallestStep && std::chrono::abs(redis_time - host_clock_()) > kSmallestStep) {
    if (since == kUnset) stepped_since_.store(steady, std::memory_order_relaxed);
    if (since == kUnset || steady - since < kRedisStepBelievedAfter) return;
  }
  if (since != kUnset) stepped_since_.store(kUnset, std::memory_order_relaxed);
  if (error > kClockTolerance) ahead_of_steady_.store(ahead, std::memory_order_relaxed);
}

std::string RedisClock::script_argument() const {
  const bool for_tests = !uses_redis_time_;
  const bool has_estimate = for_tests || ahead_of_steady_.load(std::memory_order_relaxed) != kUnset;
  std::string packed;
  pack_instant(packed, has_estimate ? now() : Instant());
  pack_instant(packed, host_clock_());
  pack_number(packed, for_tests ? 0 : kSmallestStep.count());
  return packed;
}

}  // namespace headgate
