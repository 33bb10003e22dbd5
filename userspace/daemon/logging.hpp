#pragma once

#include <string>
#include <string_view>

#include "base/input_error.hpp"
#include "base/time.hpp"
#include "config/policy.hpp"

namespace headgate {

// Sends the default logger to standard error.
void start_logging();

// From here on a thread of its own writes the log, and the oldest lines are dropped when it falls
// behind: a stalled reader must not stall decisions. Call it before other threads log.
void log_in_background();

// Any thread may call.
void configure_logging(const LogPolicy& policy);

void log_warnings(const Warnings& warnings);

// One line of the JSON log. Trailing name=value and name="escaped" pairs become members.
std::string json_log_line(Instant at, std::string_view level, std::string_view message);

}  // namespace headgate
