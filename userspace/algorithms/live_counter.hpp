#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/time.hpp"
#include "model/limit.hpp"

// The arithmetic of every algorithm. algorithms.lua repeats the part that
// changes a counter, and the two must agree to the last digit.
namespace headgate {

// Overdrafts and waits stop growing here, which keeps every value exact in a double.
inline constexpr std::int64_t kMaxUsed = 1000 * kMaxAmount;
inline constexpr Micros kLongestWait = std::chrono::days(36'500);

// A counter with this many leases rounds the end of further ones up to this fraction of its period,
// so it never holds more than about twice as many.
inline constexpr std::int64_t kExactLeases = 1000;

// What is stored of a counter. It says what was used, not what is left, so it keeps its meaning
// under another rate.
struct CounterState {
  Instant expires_at;  // from then on the counter is empty
  Instant at;          // of the last change
  std::int64_t used = 0;
  // A bucket's progress towards its next unit, which takes as many steps as the period has
  // microseconds; or what a sliding window used in the window before.
  std::int64_t carried = 0;
  Instant created_at;  // kept by Redis's script alone; see write_back.lua
  bool operator==(const CounterState&) const = default;

  [[nodiscard]] bool has_use() const { return used != 0 || carried != 0; }
};

// An entry of a sliding log, or the slots that time out at one instant.
struct Lease {
  Instant ends_at;
  std::int64_t amount = 0;
  bool operator==(const Lease&) const = default;
};

struct Counter {
  CounterState state;
  std::vector<Lease> leases;  // earliest first
  bool changed = false;       // since it was loaded
};

// The most that can be in use at once.
inline std::int64_t capacity_of(const Limit& limit) { return limit.count == 0 ? 0 : limit.burst; }

// Whether its counters are saved, backed up and written back. Losing a shorter one costs less.
inline bool is_quota(const Limit& limit) {
  return limit.period.length > std::chrono::minutes(1) &&
         limit.algorithm != Algorithm::kConcurrency;
}

// For a slot whose receipt was lost. It names the first that was taken from that instant on.
inline std::int64_t receipt_of_first_slot_since(const Limit& limit, Instant at) {
  return -(at + limit.period.length).time_since_epoch().count();
}

// A counter as it stands at one instant under one limit. Only take() and refund() change the
// counter, except that the constructor pulls back one that lies a period or more in the future,
// and moves the end of a fixed window to where the limit has it.
class LiveCounter {
 public:
  LiveCounter(const Limit& limit, Counter& counter, Instant now);

  [[nodiscard]] std::int64_t in_use() const;
  // Negative when overdrawn.
  [[nodiscard]] std::int64_t room() const { return capacity_of(*limit_) - in_use(); }
  // Until no more than `level`, which is not negative, is in use.
  [[nodiscard]] Micros wait_until(std::int64_t level) const;

  // Whether it fits or not. Returns the receipt, which is never 0.
  std::int64_t take(std::int64_t amount);
  void refund(std::int64_t receipt, std::int64_t amount);

 private:
  void pull_back();
  void move_window();
  void refill_bucket();
  void slide_window();
  void skip_ended_leases();

  [[nodiscard]] Micros time_to_drain(std::int64_t level) const;
  [[nodiscard]] Micros time_to_slide(std::int64_t level) const;
  [[nodiscard]] Micros time_for_leases_to_end(std::int64_t level) const;

  void drop_ended_leases();
  Instant add_lease(std::int64_t amount);
  bool shorten_lease(std::int64_t receipt, std::int64_t amount);
  [[nodiscard]] Instant empty_at() const;
  void write();
  void write_bucket(std::int64_t change);

  const Limit* limit_;
  Counter* counter_;
  Instant now_;
  // `state_.at` is the counter's own time: now, or its last change if the clock has stepped back.
  CounterState state_;
  std::size_t first_lease_ = 0;  // those before it have ended
};

}  // namespace headgate
