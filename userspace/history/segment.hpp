#pragma once

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>

#include "config/history_policy.hpp"
#include "model/counter_store.hpp"

// The history is the sum of segments. Each has one writer and only grows in version, so copies of
// it merge by taking the highest: a state-based CRDT. See docs/internals/history.md.
namespace headgate {

using Hour = std::chrono::sys_time<std::chrono::hours>;

// In the order in which they give way. A summary has all use, with unstored callers summed as
// "other". A detail moves use from there to those callers, so dropping it loses only their names.
enum class SegmentKind : std::uint8_t { kHourDetail, kDayDetail, kHourSummary, kDaySummary };
inline constexpr std::size_t kSegmentKinds = 4;

inline constexpr std::string_view kOtherSubject = "other";

inline bool is_daily(SegmentKind kind) {
  return kind == SegmentKind::kDayDetail || kind == SegmentKind::kDaySummary;
}
inline bool is_detail(SegmentKind kind) { return kind <= SegmentKind::kDayDetail; }

struct SegmentId {
  SegmentKind kind{};
  Hour start;
  std::int64_t writer = 0;  // random, and new at each start of a daemon
  auto operator<=>(const SegmentId&) const = default;

  [[nodiscard]] Hour end() const { return start + std::chrono::hours(is_daily(kind) ? 24 : 1); }
  // Until then, settlements may change it.
  [[nodiscard]] Instant closes_at() const {
    return end() + kTicketLifetime + std::chrono::minutes(5);
  }
  [[nodiscard]] Instant expires_at(const HistoryPolicy& policy) const {
    return end() + (is_daily(kind) ? policy.keep_days : policy.keep_hours);
  }
};

// What the versions from `first` to `last` added to a segment. A block is one version, or all from
// 1 on, so two blocks never overlap in part.
struct Block {
  SegmentId segment;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::string bytes;
};

// From `from`, and before `to`.
struct HourRange {
  Hour from;
  Hour to;

  [[nodiscard]] bool overlaps(const SegmentId& segment) const {
    return segment.start < to && from < segment.end();
  }
};

}  // namespace headgate
