#include "base/time_zone.hpp"

#include <cctz/civil_time.h>
#include <cctz/time_zone.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

constexpr cctz::civil_day kEpochDate(1970, 1, 1);

class DatabaseZone final : public TimeZone {
 public:
  DatabaseZone(std::string name, cctz::time_zone zone) : name_(std::move(name)), zone_(zone) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::chrono::sys_days date_at(Instant instant) const override {
    const cctz::civil_day date(cctz::convert(instant, zone_));
    return std::chrono::sys_days(std::chrono::days(date - kEpochDate));
  }
  [[nodiscard]] Instant start_of(std::chrono::sys_days date) const override {
    return cctz::convert(cctz::civil_second(kEpochDate + date.time_since_epoch().count()), zone_);
  }

 private:
  std::string name_;
  cctz::time_zone zone_;
};

// cctz would also open any path, and "localtime", which differs among a fleet's hosts. Those, and
// the folders posix/ and right/, do not begin with a capital as every zone's name does.
bool is_zone_name(std::string_view name) {
  constexpr std::size_t kMostBytes = 64;
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '_' || c == '-' || c == '+';
  };
  return !name.empty() && name.size() <= kMostBytes && name.front() >= 'A' && name.front() <= 'Z' &&
         std::ranges::all_of(name, is_allowed);
}

std::optional<Instant> parse_in_format(const std::string& format, std::string_view text) {
  constexpr std::chrono::sys_days kEnd = std::chrono::year(10'000) / 1 / 1;
  std::chrono::sys_seconds second;
  if (!cctz::parse(format, std::string(text), cctz::utc_time_zone(), &second) ||
      second < std::chrono::sys_seconds() || second >= kEnd)
    return std::nullopt;
  return second;
}

}  // namespace

const TimeZone* TimeZone::find(std::string_view name) {
  static std::mutex mutex;
  static std::map<std::string, DatabaseZone, std::less<>> zones;
  if (!is_zone_name(name)) return nullptr;
  const std::scoped_lock lock(mutex);
  if (const auto found = zones.find(name); found != zones.end()) return &found->second;
  const std::string owned(name);
  cctz::time_zone zone;
  if (!cctz::load_time_zone(owned, &zone)) return nullptr;
  return &zones.try_emplace(owned, owned, zone).first->second;
}

const TimeZone* TimeZone::parse(std::string_view name) {
  if (const TimeZone* zone = find(name)) return zone;
  throw InputError("unknown time zone " + quote(name),
                   "write a name that the package tzdata has, such as America/New_York or UTC");
}

std::optional<std::chrono::year_month_day> parse_iso_date(std::string_view text) {
  const std::optional<Instant> midnight = parse_in_format("%E4Y-%m-%d", text);
  if (!midnight) return std::nullopt;
  return std::chrono::floor<std::chrono::days>(*midnight);
}

std::optional<Instant> parse_iso_instant(std::string_view text) {
  for (const char* format : {"%E4Y-%m-%dT%H:%M:%E*S%Ez", "%E4Y-%m-%dT%H:%M:%E*S",
                             "%E4Y-%m-%d %H:%M:%E*S%Ez", "%E4Y-%m-%d %H:%M:%E*S"}) {
    if (const auto instant = parse_in_format(format, text)) return instant;
  }
  return std::nullopt;
}

}  // namespace headgate
