#pragma once

#include <optional>
#include <string_view>

#include "base/time.hpp"

namespace headgate::replay {

// "25/Dec/2026:18:01:27 +0100", ISO 8601, or seconds, milliseconds, microseconds or nanoseconds
// since the epoch. UTC if it names no zone. From 1980 to 2199.
std::optional<Instant> parse_log_time(std::string_view text);

std::optional<Instant> time_since_epoch(double number);

}  // namespace headgate::replay
