#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace headgate {

// A tier's limit over so long a period is a quota: a plan that was sold, not a guard against
// bursts.
inline constexpr std::chrono::days kShortestQuotaPeriod(1);

// Stands in for a password in a rewritten configuration.
inline constexpr std::string_view kPasswordPlaceholder = "PASSWORD-NOT-SHOWN";

// A token bucket for each address under an edge rule, or for each caller of a tier.
struct ClientLimit {
  bool at_edge = false;
  std::string name;  // of the rule or the tier
  bool counts_bytes = false;
  bool shadow = false;
  std::uint64_t per_minute = 0;
  std::uint64_t burst = 0;

  // As a configuration spells them.
  [[nodiscard]] std::string rate_text() const;
  [[nodiscard]] std::string burst_text() const;
};

// A valid configuration again, without its comments and passwords, with each of these limits in
// place of those that count the same thing in its rule or tier. Quotas stay.
std::string with_client_limits(std::string_view yaml, std::span<const ClientLimit> limits);

}  // namespace headgate
