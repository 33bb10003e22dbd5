#include "naive_counter.hpp"

#include <algorithm>

namespace headgate::test {
namespace {

constexpr Micros kCentury = std::chrono::days(36'500);

bool is_bucket(const Limit& limit) {
  return limit.algorithm == Algorithm::kTokenBucket || limit.algorithm == Algorithm::kLeakyBucket;
}

__int128_t divide_up(__int128_t dividend, __int128_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

Instant window_start(const Limit& limit, Instant at) {
  using namespace std::chrono;
  if (!limit.period.calendar_month)
    return Instant(at.time_since_epoch() / limit.period.length * limit.period.length);
  sys_days first = floor<days>(at);
  while (year_month_day(first).day() != day(1)) --first;
  return first;
}

}  // namespace

__int128_t NaiveCounter::level(const Limit& limit, Instant at) const {
  if (at >= full_at_) return 0;
  const __int128_t drained = __int128_t{(at - level_at_).count()} * limit.count;
  return std::max<__int128_t>(0, level_ - drained);
}

void NaiveCounter::change_level(const Limit& limit, Instant now, std::int64_t units) {
  const auto time_to_drain = [&limit](__int128_t level) {
    return Micros(std::min<__int128_t>(divide_up(level, limit.count), kCentury.count()));
  };
  const __int128_t change = __int128_t{units} * limit.period.length.count();
  const Instant latest_end = in_use(limit, now) > limit.burst
                                 ? full_at_ + time_to_drain(std::max<__int128_t>(change, 0))
                                 : Instant::max();
  level_ = std::max<__int128_t>(level(limit, now) + change, 0);
  level_at_ = now;
  full_at_ = std::min(now + time_to_drain(level_), latest_end);
}

std::int64_t NaiveCounter::taken_between(Instant first, Instant end) const {
  std::int64_t sum = 0;
  for (const Taken& taken : taken_) {
    if (taken.at >= first && taken.at < end) sum += taken.amount;
  }
  return sum;
}

std::int64_t NaiveCounter::in_use(const Limit& limit, Instant at) const {
  const Micros period = limit.period.length;
  if (is_bucket(limit))
    return static_cast<std::int64_t>(divide_up(level(limit, at), period.count()));
  if (limit.algorithm == Algorithm::kSlidingLog || limit.algorithm == Algorithm::kConcurrency)
    return taken_between(at - period + Micros(1), Instant::max());
  const Instant start = window_start(limit, at);
  const std::int64_t current = taken_between(start, Instant::max());
  if (limit.algorithm == Algorithm::kFixedWindow) return current;
  const __int128_t before = taken_between(start - period, start);
  return current + static_cast<std::int64_t>(
                       divide_up(before * (start + period - at).count(), period.count()));
}

Micros NaiveCounter::wait_until(const Limit& limit, Instant now, std::int64_t level) const {
  if (in_use(limit, now) <= level) return {};
  Micros too_short{0};
  Micros enough = is_bucket(limit) ? kCentury : 2 * limit.period.length;
  while (enough - too_short > Micros(1)) {
    const Micros middle = (enough + too_short) / 2;
    (in_use(limit, now + middle) <= level ? enough : too_short) = middle;
  }
  return enough;
}

std::size_t NaiveCounter::take(const Limit& limit, Instant now, std::int64_t amount) {
  if (is_bucket(limit)) change_level(limit, now, amount);
  taken_.push_back({now, amount, full_at_});
  return taken_.size() - 1;
}

void NaiveCounter::refund(const Limit& limit, Instant now, std::size_t charge,
                          std::int64_t amount) {
  Taken& taken = taken_.at(charge);
  taken.amount -= amount;
  if (!is_bucket(limit) || now >= taken.earned_back_at) return;
  // The unit that would be left a microsecond before the end counts in full.
  const __int128_t held = __int128_t{(taken.earned_back_at - now).count() - 1} * limit.count /
                              limit.period.length.count() +
                          1;
  change_level(limit, now, -static_cast<std::int64_t>(std::min<__int128_t>(amount, held)));
}

}  // namespace headgate::test
