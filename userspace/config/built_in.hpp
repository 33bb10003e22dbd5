#pragma once

#include <string_view>

namespace headgate::config {

// The defaults that hold limits. They go through the same readers as the file, and so inherit
// api.refund and store.on_failure from it.
inline constexpr std::string_view kBuiltIn = R"(
rules:
  - name: new-connections
    protocol: tcp
    ports: [80, 443]
    syn: true
    limits: [{per: ip, rate: 1000/min, burst: 200}, {per: asn, rate: 10000/s}]
tiers:
  anonymous: [10/min]
  free: [60/min, 1000/day]
  pro: [600/min, 50000/day]
  enterprise: [6000/min]
ban_after: 100/min
)";

}  // namespace headgate::config
