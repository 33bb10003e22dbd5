#include "geo/segments.hpp"

#include <algorithm>

namespace headgate {
namespace {

constexpr Uint128 kLastAddress = ~Uint128{0};

bool opens_before(const OriginRange& left, const OriginRange& right) {
  if (left.range.first != right.range.first) return left.range.first.bits < right.range.first.bits;
  return left.range.last.bits > right.range.last.bits;
}

bool knows_nothing(const Segments& segments) {
  return segments.size() == 1 && segments.front().origin == Origin{};
}

}  // namespace

void append_segment(Segments& segments, Address first, Origin origin) {
  if (!segments.empty() && segments.back().first == first) segments.pop_back();
  if (segments.empty() || segments.back().origin != origin) segments.push_back({first, origin});
}

Segments flatten_ranges(std::vector<OriginRange> ranges) {
  if (!std::is_sorted(ranges.begin(), ranges.end(), opens_before)) {
    std::stable_sort(ranges.begin(), ranges.end(), opens_before);
  }
  Segments segments{NetworkSegment{}};
  segments.reserve(2 * ranges.size() + 1);  // the most there can be; pages never used cost nothing

  std::vector<const OriginRange*> open;  // each ends before the one under it
  const auto close_before = [&](Uint128 position) {
    while (!open.empty() && open.back()->range.last.bits < position) {
      const Address after{open.back()->range.last.bits + 1};
      open.pop_back();
      append_segment(segments, after, open.empty() ? Origin{} : open.back()->origin);
    }
  };
  for (const OriginRange& next : ranges) {
    close_before(next.range.first.bits);
    while (!open.empty() && open.back()->range.last.bits <= next.range.last.bits) open.pop_back();
    open.push_back(&next);
    append_segment(segments, next.range.first, next.origin);
  }
  close_before(kLastAddress);
  return segments;
}

Segments overlay_segments(Segments lower, Segments upper) {
  if (knows_nothing(lower)) return upper;
  if (knows_nothing(upper)) return lower;
  Segments merged;
  merged.reserve(lower.size() + upper.size());
  Origin below;
  Origin above;
  auto low = lower.begin();
  auto up = upper.begin();
  while (low != lower.end() || up != upper.end()) {
    const bool lower_is_next =
        up == upper.end() || (low != lower.end() && low->first.bits < up->first.bits);
    const NetworkSegment& next = lower_is_next ? *low++ : *up++;
    (lower_is_next ? below : above) = next.origin;
    append_segment(merged, next.first,
                   {.asn = above.asn != 0 ? above.asn : below.asn,
                    .country = above.country != Country{} ? above.country : below.country});
  }
  return merged;
}

}  // namespace headgate
