#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "net/redis_options.hpp"
#include "transport/redis/client.hpp"

// What Sentinel and Cluster say about where the data lives.
namespace headgate::redis {

inline constexpr int kSlots = 16384;

struct SlotRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
  HostPort owner;
};

// These give nothing if the reply is not what they expect. An empty host means the one asked.
std::vector<SlotRange> parse_cluster_slots(const Reply& reply, const HostPort& asked);
std::vector<SlotRange> parse_sentinel_primary(const Reply& reply);
// "MOVED 3999 127.0.0.1:6381", or the same with ASK.
std::optional<HostPort> parse_redirection(std::string_view error, const HostPort& asked);

}  // namespace headgate::redis
