#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace headgate {

// A zone of the system's tz database. There is one object for each, and it lives as long as the
// process. Any thread may call.
class TimeZone {
 public:
  // By its name, such as "Europe/Berlin". Null if there is none. The first call reads a file.
  static const TimeZone* find(std::string_view name);
  // The same, but throws InputError with no place.
  static const TimeZone* parse(std::string_view name);

  TimeZone(const TimeZone&) = delete;
  TimeZone& operator=(const TimeZone&) = delete;

  [[nodiscard]] virtual const std::string& name() const = 0;
  // The date that its clocks show.
  [[nodiscard]] virtual std::chrono::sys_days date_at(Instant instant) const = 0;
  // The first instant of that date, also where clocks skip or repeat midnight.
  [[nodiscard]] virtual Instant start_of(std::chrono::sys_days date) const = 0;

 protected:
  TimeZone() = default;
  ~TimeZone() = default;
};

// "2027-01-31", of the years 1970 to 9999.
std::optional<std::chrono::year_month_day> parse_iso_date(std::string_view text);
// "2027-01-31T12:00:00+01:00", of the same years. UTC if it has no offset.
std::optional<Instant> parse_iso_instant(std::string_view text);

}  // namespace headgate
