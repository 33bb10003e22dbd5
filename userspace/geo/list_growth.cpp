#include "geo/list_growth.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

namespace headgate {
namespace {

// Sizes are shares of the family's whole space.
struct GrowthBounds {
  const char* family;
  int address_bits;
  double if_doubled;  // vast if it also exceeds all that the list covered
  double always;
};

// The largest holders have about a /8 of IPv4 or a /19 of IPv6. A length that has lost its last
// digit is at most /3 or /12.
constexpr std::array<GrowthBounds, 2> kGrowthBounds{
    {{"IPv4", 32, 0x1p-8, 0x1p-5}, {"IPv6", 128, 0x1p-16, 0x1p-13}}};

double address_count(Address first, Address last) {
  return static_cast<double>(last.bits - first.bits) + 1;
}

double addresses_in(const AddressSet& set, bool ipv4) {
  double count = 0;
  for (const Range& range : set.ranges())
    if (range.first.is_ipv4() == ipv4) count += address_count(range.first, range.last);
  return count;
}

double addresses_in_both(const AddressSet& left, const AddressSet& right, bool ipv4) {
  double count = 0;
  auto ours = left.ranges().begin();
  auto theirs = right.ranges().begin();
  while (ours != left.ranges().end() && theirs != right.ranges().end()) {
    const Address first = std::max(ours->first, theirs->first);
    const Address last = std::min(ours->last, theirs->last);
    if (first <= last && first.is_ipv4() == ipv4) count += address_count(first, last);
    ++(ours->last == last ? ours : theirs);
  }
  return count;
}

}  // namespace

std::optional<std::string> vast_growth(const AddressSet& before, const AddressSet& after,
                                       const AddressSet& harmless) {
  std::vector<Range> ranges = before.ranges();
  ranges.insert(ranges.end(), harmless.ranges().begin(), harmless.ranges().end());
  const AddressSet not_new(std::move(ranges));
  for (const GrowthBounds& bounds : kGrowthBounds) {
    const bool ipv4 = bounds.address_bits == 32;
    const double had = std::ldexp(addresses_in(before, ipv4), -bounds.address_bits);
    const double gained = std::ldexp(
        addresses_in(after, ipv4) - addresses_in_both(not_new, after, ipv4), -bounds.address_bits);
    if (gained >= bounds.always || (gained >= bounds.if_doubled && gained > had))
      return fmt::format("{:.3g}% of {}", 100 * gained, bounds.family);
  }
  return std::nullopt;
}

const AddressSet& internal_addresses() {
  static const AddressSet kInternal = [] {
    std::vector<Range> ranges;
    for (const char* network : {"10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
                                "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fe80::/10"})
      ranges.push_back(parse_prefix(network).value().range());
    return AddressSet(std::move(ranges));
  }();
  return kInternal;
}

}  // namespace headgate
