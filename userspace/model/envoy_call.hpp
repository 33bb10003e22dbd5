#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "base/json.hpp"
#include "base/text.hpp"

// The messages of Envoy's rate limit service, whichever way they travel.
namespace headgate {

// Numbered as on the wire.
enum class EnvoyUnit : std::uint8_t {
  kUnknown,
  kSecond,
  kMinute,
  kHour,
  kDay,
  kMonth,
  kYear,
  kWeek,
};
inline constexpr auto kEnvoyUnitNames = std::to_array<std::string_view>(
    {"UNKNOWN", "SECOND", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR", "WEEK"});
inline constexpr auto kEnvoyUnitSeconds =
    std::to_array<std::int64_t>({0, 1, 60, 3600, 86'400, 30 * 86'400, 365 * 86'400, 7 * 86'400});

inline std::int64_t seconds_of(EnvoyUnit unit) {
  return kEnvoyUnitSeconds[static_cast<std::size_t>(unit)];
}

inline std::string_view name_of(EnvoyUnit unit) {
  return kEnvoyUnitNames[static_cast<std::size_t>(unit)];
}

// These two give kUnknown for what is no unit.
inline EnvoyUnit envoy_unit_of_number(std::uint64_t number) {
  return number < kEnvoyUnitNames.size() ? static_cast<EnvoyUnit>(number) : EnvoyUnit::kUnknown;
}

inline EnvoyUnit envoy_unit_named(std::string_view name) {
  const auto is_it = [name](std::string_view known) { return equal_ignoring_case(known, name); };
  return envoy_unit_of_number(std::ranges::find_if(kEnvoyUnitNames, is_it) -
                              kEnvoyUnitNames.begin());
}

struct EnvoyRate {
  std::uint32_t requests_per_unit = 0;
  EnvoyUnit unit = EnvoyUnit::kUnknown;
  bool operator==(const EnvoyRate&) const = default;
};

struct EnvoyEntry {
  std::string_view key;
  std::string_view value;
  bool operator==(const EnvoyEntry&) const = default;
};

struct EnvoyDescriptor {
  boost::container::small_vector<EnvoyEntry, 4> entries;
  std::optional<EnvoyRate> limit;
  std::optional<std::uint64_t> hits_addend;
  bool negative_hits = false;
  bool operator==(const EnvoyDescriptor&) const = default;
};

inline constexpr std::size_t kMaxEnvoyDescriptors = 1024;
inline constexpr std::size_t kMaxEnvoyEntries = 256;  // of a descriptor

struct EnvoyRequest {
  std::string_view domain;
  std::vector<EnvoyDescriptor> descriptors;
  std::uint32_t hits_addend = 0;
};

struct EnvoyStatus {
  bool over_limit = false;
  std::optional<EnvoyRate> limit;
  std::string_view limit_name;
  std::uint32_t remaining = 0;
  std::int64_t reset_seconds = 0;  // only with a limit
};

struct EnvoyResponse {
  bool over_limit = false;
  std::vector<EnvoyStatus> statuses;  // of each descriptor
  std::string header_lines;           // as in HTTP/1.1
  std::string body;
  // Present if the response is to have dynamic metadata: what the rules that passed add to it.
  std::optional<json::object> metadata;
};

}  // namespace headgate
