#include "net/address_set.hpp"

#include <algorithm>

namespace headgate {
namespace {

// `next` starts no earlier than `previous`.
bool joins(const Range& previous, const Range& next) {
  if (next.first <= previous.last) return true;
  return next.first.bits - 1 == previous.last.bits &&
         next.first.is_ipv4() == previous.last.is_ipv4();
}

}  // namespace

AddressSet::AddressSet(std::vector<Range> ranges) {
  std::vector<Range> parts;
  parts.reserve(ranges.size());
  for (const Range& range : ranges) {
    for_each_part(range, [&](const Range& part) { parts.push_back(part); });
  }
  ranges = std::vector<Range>();
  std::ranges::sort(parts, {}, [](const Range& range) { return range.first.bits; });
  for (const Range& part : parts) {
    if (!ranges_.empty() && joins(ranges_.back(), part)) {
      ranges_.back().last = std::max(ranges_.back().last, part.last);
    } else {
      ranges_.push_back(part);
    }
  }
  ranges_.shrink_to_fit();
}

bool AddressSet::contains(Address address) const { return overlaps({address, address}); }

bool AddressSet::overlaps(const Range& range) const {
  bool found = false;
  for_each_part(unmap_nat64(range), [&](const Range& part) {
    const auto next = std::ranges::partition_point(
        ranges_, [&](const Range& own) { return own.last.bits < part.first.bits; });
    found = found || (next != ranges_.end() && next->first <= part.last);
  });
  return found;
}

bool AddressSet::covers(const Range& range) const {
  bool covered = true;
  for_each_part(unmap_nat64(range), [&](const Range& part) {
    const auto next = std::ranges::partition_point(
        ranges_, [&](const Range& own) { return own.last.bits < part.last.bits; });
    covered = covered && next != ranges_.end() && next->first <= part.first;
  });
  return covered;
}

}  // namespace headgate
