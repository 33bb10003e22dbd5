#include "base/wall_clock.hpp"

#include <sys/timex.h>

#include <atomic>
#include <ctime>
#include <mutex>

namespace headgate {
namespace {

// Less is the jitter of reading two clocks, or a correction too small to matter.
constexpr Micros kSmallestStep = std::chrono::milliseconds(250);
constexpr Micros kWallClockPollInterval = std::chrono::milliseconds(100);
// A longer gap since the last boot is either an outage or a wrong clock, and only time can tell.
constexpr Micros kLongestReboot = std::chrono::minutes(10);
constexpr Micros kUptimeToBelieveLaterClock = std::chrono::minutes(15);
// A clock that is behind the last boot's is right only if that one was wrong.
constexpr Micros kUptimeToBelieveEarlierClock = std::chrono::hours(24);

bool is_a_step(Micros from, Micros to) { return std::chrono::abs(to - from) >= kSmallestStep; }

Micros read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + Micros(now.tv_nsec / 1000);
}

Micros wall_clock_offset() { return read_clock(CLOCK_REALTIME) - read_clock(CLOCK_BOOTTIME); }

// By the test that timedatectl makes, and only if the kernel means the time that was read.
bool is_synchronized(Micros wall_time) {
  constexpr long kErrorOfUnsynchronizedUs = 16'000'000;
  timex kernel{};
  return ntp_adjtime(&kernel) >= 0 && kernel.maxerror < kErrorOfUnsynchronizedUs &&
         std::chrono::abs(std::chrono::seconds(kernel.time.tv_sec) - wall_time) <
             std::chrono::seconds(2);
}

struct ProcessClock {
  std::mutex mutex;
  ClockStepFilter filter{read_clock(CLOCK_BOOTTIME), wall_clock_offset(), {wall_clock_offset()}};
  std::atomic<Micros> offset = filter.believed().offset;
  std::atomic<Micros> polled_at_uptime = Micros::zero();

  // With the lock held.
  void poll(Micros uptime) {
    const Micros seen = wall_clock_offset();
    const bool in_doubt = filter.believed().basis == ClockBasis::kLastBoot;
    polled_at_uptime = uptime;
    offset = filter.observe(uptime, seen, in_doubt && is_synchronized(uptime + seen));
  }
};

ProcessClock& process_clock() {
  static ProcessClock clock;
  return clock;
}

}  // namespace

ClockStepFilter::ClockStepFilter(Micros uptime, Micros offset, ClockOffset believed)
    : believed_(is_a_step(believed.offset, offset) ? believed.offset : offset),
      basis_(believed.basis),
      seen_(offset),
      seen_since_uptime_(uptime) {}

bool ClockStepFilter::is_credible_after_boot(Micros uptime, Micros offset) const {
  const Micros gap = offset - believed_;
  if (gap > -kSmallestStep && gap <= kLongestReboot) return true;
  return uptime - seen_since_uptime_ >= kStepBelievedAfter &&
         uptime >= (gap > Micros() ? kUptimeToBelieveLaterClock : kUptimeToBelieveEarlierClock);
}

Micros ClockStepFilter::observe(Micros uptime, Micros offset, bool synchronized) {
  if (is_a_step(seen_, offset)) {
    seen_ = offset;
    seen_since_uptime_ = uptime;
  }
  if (basis_ == ClockBasis::kLastBoot) {
    if (!synchronized && !is_credible_after_boot(uptime, offset)) return believed_;
    believed_ = offset;
    // It agrees with NTP or with the last boot, so a step back from it has to last like any other.
    basis_ = ClockBasis::kEstablished;
  } else if (uptime - seen_since_uptime_ >= kStepBelievedAfter) {
    basis_ = ClockBasis::kEstablished;
    given_up_.reset();
    if (is_a_step(believed_, offset)) believed_ = offset;
  } else if (basis_ == ClockBasis::kWallClock && is_a_step(believed_, offset)) {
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
    if (const std::unique_lock lock(clock.mutex, std::try_to_lock); lock) clock.poll(uptime);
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
  clock.poll(read_clock(CLOCK_BOOTTIME));
}

void resume_clock_from(Instant reached) {
  resume_clock({reached.time_since_epoch() - read_clock(CLOCK_BOOTTIME), ClockBasis::kLastBoot});
}

}  // namespace headgate
