#include "algorithms/window_end.hpp"

#include <algorithm>
#include <chrono>

#include "base/time_zone.hpp"

namespace headgate {
namespace {

// The first date after `date` on which a window begins.
std::chrono::sys_days next_first_day(const Period& period, std::chrono::sys_days date) {
  using namespace std::chrono;
  if (!period.calendar_month) {
    const days length = floor<days>(period.length);
    return date - date.time_since_epoch() % length + length;
  }
  const auto first_day_in = [&](year_month month) {
    return sys_days(month / std::min(day(period.calendar.first_day), (month / last).day()));
  };
  const year_month_day today(date);
  const year_month month = today.year() / today.month();
  const sys_days this_month = first_day_in(month);
  return this_month > date ? this_month : first_day_in(month + months(1));
}

}  // namespace

Instant window_end(const Limit& limit, Instant at) {
  const Period& period = limit.period;
  if (!has_calendar_windows(limit))
    return at - at.time_since_epoch() % period.length + period.length;
  const TimeZone* zone = period.calendar.zone;
  if (zone == nullptr) return next_first_day(period, std::chrono::floor<std::chrono::days>(at));
  // Clocks that go back across midnight show the old date again after the new one has begun.
  for (std::chrono::sys_days date = zone->date_at(at);;) {
    date = next_first_day(period, date);
    if (const Instant end = zone->start_of(date); end > at) return end;
  }
}

}  // namespace headgate
