#pragma once

#include <array>
#include <string_view>

#include "config/policy.hpp"

// How the configuration spells each enumeration, in the order of its values.
namespace headgate::config {

inline constexpr auto kAlgorithmWords = std::to_array<std::string_view>(
    {"token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"});
inline constexpr auto kPerWords =
    std::to_array<std::string_view>({"caller", "key", "user", "tenant", "ip", "target", "total"});
inline constexpr auto kOnFailureWords = std::to_array<std::string_view>({"local", "allow", "deny"});
inline constexpr auto kEdgePerWords =
    std::to_array<std::string_view>({"ip", "subnet", "asn", "country", "host"});
inline constexpr auto kProtocolWords =
    std::to_array<std::string_view>({"any", "tcp", "udp", "icmp"});
inline constexpr auto kAttachModeWords =
    std::to_array<std::string_view>({"auto", "native", "generic"});
inline constexpr auto kHeaderDialectWords =
    std::to_array<std::string_view>({"draft-6", "draft-7", "draft-8", "x-ratelimit"});

constexpr std::string_view keyword(Algorithm algorithm) {
  if (algorithm == Algorithm::kConcurrency) return "concurrent";
  return kAlgorithmWords[static_cast<std::size_t>(algorithm)];
}
constexpr std::string_view keyword(Per per) { return kPerWords[static_cast<std::size_t>(per)]; }
constexpr std::string_view keyword(EdgePer per) {
  return kEdgePerWords[static_cast<std::size_t>(per)];
}

}  // namespace headgate::config
