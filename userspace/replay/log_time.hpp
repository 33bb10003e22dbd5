#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace headgate::replay {

// "25/Dec/2026:18:01:27 +0100", ISO 8601, or seconds, milliseconds, microseconds or nanoseconds
// since the epoch. UTC if it names no zone. From 1980 to 2199.
std::optional<Instant> parse_log_time(std::string_view text);

std::optional<Instant> time_since_epoch(double number);

// Most lines have the time of the one before, and strptime() is slow.
class TimeReader {
 public:
  std::optional<Instant> read(std::string_view text) {
    if (text != last_text_) last_ = parse_log_time(last_text_ = text);
    return last_;
  }

 private:
  std::string last_text_;
  std::optional<Instant> last_;
};

// When a request began that ended at `end`. An implausible duration counts as none.
Instant start_of_request(Instant end, double duration_seconds);

}  // namespace headgate::replay
