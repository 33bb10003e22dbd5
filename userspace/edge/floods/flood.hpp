#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "config/edge_policy.hpp"

namespace headgate {

// In the order of hg_flood_kind.
inline constexpr auto kFloodKinds =
    std::to_array<std::string_view>({"syn", "tcp", "udp", "fragments", "limit"});

inline bool has_defences(const FloodPolicy& policy) {
  return std::max({policy.syn, policy.tcp, policy.udp, policy.fragments}) != FloodMode::kOff;
}

// What the packets of a flood that spends a shared limit have in common.
struct FloodPattern {
  std::string description;  // "ttl 241, length 361"
  std::string filter;       // for tcpdump
  double share = 0;         // of the packets that the limit refused, from 0 to 1
  bool current = false;     // false once the flood has changed or ended
};

// One flood, going on or over.
struct Flood {
  std::string id;    // the same for as long as it is listed, also after a restart
  std::string kind;  // one of kFloodKinds
  // Neither is set for a flood that has no port in common.
  std::optional<std::uint16_t> port;
  std::optional<std::uint16_t> source_port;
  Instant started_at;
  std::optional<Instant> ended_at;
  // Both are estimated from a sample.
  std::uint64_t peak_per_s = 0;
  std::uint64_t packets = 0;
  std::string action;  // "answered", "dropped", "shadow", or "passed" if the defence stood down
  std::string note;    // why it stood down
  // Of a flood of the kind "limit", whose action is "ordered" while its patterns are applied.
  std::string rule;
  std::vector<FloodPattern> patterns;  // the current ones first
};

struct FloodReport {
  std::vector<Flood> floods;            // newest first
  std::vector<std::string> stood_down;  // each defence that cannot work now, and why
};

}  // namespace headgate
