#include "replay/log_time.hpp"

#include <array>
#include <cmath>
#include <ctime>

#include "base/number.hpp"

namespace headgate::replay {
namespace {

using namespace std::chrono_literals;

constexpr Instant kEarliestLogTime = std::chrono::sys_days(1980y / 1 / 1);
constexpr Instant kEndOfLogTimes = std::chrono::sys_days(2200y / 1 / 1);

std::optional<Instant> time_on_calendar(const char* text) {
  std::tm parts{};
  const char* rest = nullptr;
  for (const char* format :
       {"%d/%b/%Y:%T", "%Y-%m-%dT%T", "%Y-%m-%d %T", "%Y/%m/%d %T", "%d/%b/%Y %T"}) {
    rest = strptime(text, format, &parts);
    if (rest != nullptr) break;
  }
  if (rest == nullptr) return std::nullopt;
  const auto day = std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  Instant at =
      std::chrono::sys_days(day) + parts.tm_hour * 1h + parts.tm_min * 1min + parts.tm_sec * 1s;
  if (*rest == '.' || *rest == ',') {
    ++rest;
    for (Micros place = 100ms; *rest >= '0' && *rest <= '9'; place /= 10, ++rest)
      at += (*rest - '0') * place;
  }
  if (const char* after_zone = strptime(rest, " %z", &parts)) rest = after_zone;
  if ((*rest != '\0' && std::string_view(rest) != " UTC") || !day.ok()) return std::nullopt;
  return at - parts.tm_gmtoff * 1s;
}

}  // namespace

// The range of times is under a thousandfold, so the size of a number tells its unit.
std::optional<Instant> time_since_epoch(double number) {
  for (const double micros_per_unit : {1e6, 1e3, 1.0, 1e-3}) {
    const double micros = number * micros_per_unit;
    if (micros >= static_cast<double>(kEarliestLogTime.time_since_epoch().count()) &&
        micros < static_cast<double>(kEndOfLogTimes.time_since_epoch().count()))
      return Instant(Micros(std::llround(micros)));
  }
  return std::nullopt;
}

std::optional<Instant> parse_log_time(std::string_view text) {
  if (const auto number = parse_number<double>(text)) return time_since_epoch(*number);
  std::array<char, 64> terminated{};
  if (text.size() >= terminated.size() || text.find('\0') != std::string_view::npos)
    return std::nullopt;
  text.copy(terminated.data(), text.size());
  const auto at = time_on_calendar(terminated.data());
  return at && *at >= kEarliestLogTime && *at < kEndOfLogTimes ? at : std::nullopt;
}

Instant start_of_request(Instant end, double duration_seconds) {
  constexpr double kLongestSeconds = 7 * 86400;
  const bool is_plausible = duration_seconds > 0 && duration_seconds < kLongestSeconds;
  return is_plausible ? end - Micros(std::llround(duration_seconds * 1e6)) : end;
}

}  // namespace headgate::replay
