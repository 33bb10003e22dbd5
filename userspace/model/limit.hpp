#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace headgate {

// The largest count, burst, cost or amount of a unit. Sums of a few stay exact in Lua's doubles.
inline constexpr std::int64_t kMaxAmount = 1'000'000'000'000;
inline constexpr Micros kMaxPeriod = std::chrono::days(366);
// A sliding log and a concurrency limit keep an entry for each admitted request.
inline constexpr std::int64_t kMaxLogCount = 10'000;
inline constexpr std::int64_t kMaxSlots = 100'000;

enum class Algorithm : std::uint8_t {
  kTokenBucket,
  kLeakyBucket,
  kFixedWindow,
  kSlidingWindow,
  kSlidingLog,
  kConcurrency,
};

enum class Per : std::uint8_t { kCaller, kKey, kUser, kTenant, kIp, kTarget, kTotal };

enum class OnFailure : std::uint8_t { kLocal, kAllow, kDeny };

class TimeZone;

// Where the fixed windows of whole days and of a month turn.
struct Calendar {
  const TimeZone* zone = nullptr;  // null: UTC
  std::uint8_t first_day = 1;      // of a month, or the last day of one that is shorter
  bool operator==(const Calendar&) const = default;
};

struct Period {
  Micros length{};  // 30 days for a month; for a concurrency limit, a slot's timeout
  // Fixed windows follow the calendar's months. Other fixed windows are aligned to the epoch, which
  // makes a day the calendar's day.
  bool calendar_month = false;
  Calendar calendar;
  bool operator==(const Period&) const = default;
};

// HTTP statuses, by number.
using StatusSet = std::bitset<600>;

// One limit outside the edge, with every default filled in.
struct Limit {
  std::string name;  // as clients see it: the configured name, else one like "free-min"
  // A hash of route, configured name, per, unit, period and algorithm. With the subject it
  // identifies a counter. It is stored, so it is the same on every host and in every release.
  std::uint64_t counter_id = 0;
  Algorithm algorithm = Algorithm::kTokenBucket;
  Per per = Per::kCaller;
  std::int64_t count = 0;  // a period; or slots
  std::int64_t burst = 0;  // the most that can be used at once: `count`, except for buckets
  Period period;
  std::string unit;  // empty: charged by cost
  bool shadow = false;
  OnFailure on_failure = OnFailure::kLocal;
  StatusSet refund;
  std::vector<std::string> tiers;  // empty: all
  std::string own_tier;            // if it is in a tier's list
};

// Those whose callers can meet it; empty for all. Limits with one counter_id have none in common.
inline std::span<const std::string> tiers_reached_by(const Limit& limit) {
  return limit.own_tier.empty() ? std::span(limit.tiers) : std::span(&limit.own_tier, 1);
}

// An empty list stands for all.
inline bool share_a_tier(std::span<const std::string> left, std::span<const std::string> right) {
  return left.empty() || right.empty() || std::ranges::find_first_of(left, right) != left.end();
}

// Whether its windows begin at midnight, so that a Calendar applies.
inline bool turns_at_midnight(const Limit& limit) {
  return limit.algorithm == Algorithm::kFixedWindow &&
         limit.period.length % std::chrono::days(1) == Micros::zero();
}

}  // namespace headgate
