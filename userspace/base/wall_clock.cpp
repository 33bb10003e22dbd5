#include "base/wall_clock.hpp"

#include <atomic>
#include <ctime>
#include <mutex>

namespace headgate {
namespace {

// Less is the jitter of reading two clocks, or a correction too small to matter.
constexpr Micros kSmallestStep = std::chrono::milliseconds(250);
constexpr Micros kWallClockPollInterval = std::chrono::milliseconds(100);

bool is_a_step(Micros from, Micros to) { return std::chrono::abs(to - from) >= kSmallestStep; }

Micros read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + Micros(now.tv_nsec / 1000);
}

Micros wall_clock_offset() { return read_clock(CLOCK_REALTIME) - read_clock(CLOCK_BOOTTIME); }

struct ProcessClock {
  std::mutex mutex;
  ClockStepFilter filter{read_clock(CLOCK_BOOTTIME), wall_clock_offset(), {wall_clock_offset()}};
  std::atomic<Micros> offset = filter.believed().offset;
  std::atomic<Micros> polled_at_uptime = Micros::zero();
};

ProcessClock& process_clock() {
  static ProcessClock clock;
  return clock;
}

}  // namespace

ClockStepFilter::ClockStepFilter(Micros uptime, Micros offset, ClockOffset believed)
    : believed_(is_a_step(believed.offset, offset) ? believed.offset : offset),
      established_(believed.established),
      seen_(offset),
      seen_since_uptime_(uptime) {}

Micros ClockStepFilter::observe(Micros uptime, Micros offset) {
  if (is_a_step(seen_, offset)) {
    seen_ = offset;
    seen_since_uptime_ = uptime;
  }
  if (uptime - seen_since_uptime_ >= kStepBelievedAfter) {
    established_ = true;
    given_up_.reset();
    if (is_a_step(believed_, offset)) believed_ = offset;
  } else if (!established_ && is_a_step(believed_, offset)) {
    // The clock that a host boots with may be the wrong one. Going back refills and ends nothing,
    // so that need not wait, and neither does undoing it.
    if (offset < believed_) {
      given_up_ = given_up_.value_or(believed_);
      believed_ = offset;
    } else if (given_up_ && !is_a_step(*given_up_, offset)) {
      believed_ = *given_up_;
    }
  }
  return believed_;
}

Instant system_now() {
  ProcessClock& clock = process_clock();
  const Micros uptime = read_clock(CLOCK_BOOTTIME);
  if (std::chrono::abs(uptime - clock.polled_at_uptime.load(std::memory_order_relaxed)) >=
      kWallClockPollInterval) {
    if (const std::unique_lock lock(clock.mutex, std::try_to_lock); lock) {
      clock.polled_at_uptime = uptime;
      clock.offset = clock.filter.observe(uptime, wall_clock_offset());
    }
  }
  return Instant(uptime + clock.offset.load(std::memory_order_relaxed));
}

ClockOffset believed_clock_offset() {
  ProcessClock& clock = process_clock();
  const std::scoped_lock lock(clock.mutex);
  return clock.filter.believed();
}

void resume_clock(ClockOffset believed) {
  ProcessClock& clock = process_clock();
  const std::scoped_lock lock(clock.mutex);
  clock.filter = {read_clock(CLOCK_BOOTTIME), wall_clock_offset(), believed};
  clock.offset = clock.filter.observe(read_clock(CLOCK_BOOTTIME), wall_clock_offset());
}

}  // namespace headgate
