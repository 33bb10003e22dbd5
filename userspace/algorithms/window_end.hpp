#pragma once

#include "base/time.hpp"
#include "model/limit.hpp"

namespace headgate {

// Whether its windows follow a calendar, and so differ in length.
inline bool has_calendar_windows(const Limit& limit) {
  return (limit.period.calendar_month || limit.period.calendar.zone != nullptr) &&
         turns_at_midnight(limit);
}

// The end of the fixed or sliding window that `at` lies in. Always later than `at`.
Instant window_end(const Limit& limit, Instant at);

}  // namespace headgate
