#pragma once

#include <string>
#include <vector>

#include "edge/patterns/header_fields.hpp"

namespace headgate {

// A field's value lies in this range. That is one value, but for a prefix of an address and for any
// range of the TTL or the length.
struct Condition {
  const HeaderField* field = nullptr;
  Uint128 first = 0;
  Uint128 last = 0;

  [[nodiscard]] bool holds_for(const PacketSample& sample) const;
};

// What the packets of a flood have in common. All of it is of one IP version.
struct Pattern {
  std::vector<Condition> conditions;  // in the order of header_fields(), and never empty

  // These two only narrow the filter, which is applied by others to all of their traffic.
  std::vector<Condition> scope;
  std::vector<Prefix> networks;  // the busiest of its origin, of which tcpdump knows nothing

  [[nodiscard]] bool fits(const PacketSample& sample) const;
  [[nodiscard]] PatternMatcher matcher() const;

  // "ttl 241, length 361"
  [[nodiscard]] std::string words() const;
  // In the language of pcap-filter(7).
  [[nodiscard]] std::string tcpdump_filter() const;
};

}  // namespace headgate
