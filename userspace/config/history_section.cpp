#include <fmt/format.h>

#include <algorithm>

#include "config/quantities.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

Micros read_retention(const Value& value) {
  return value.duration(std::chrono::days(1), std::chrono::days(3660));
}

void read_history_keep(const Value& keep, HistoryPolicy& history) {
  if (keep.is_mapping()) {
    const Mapping keys(keep, "history.keep", {"hourly", "daily"});
    if (const auto daily = keys.find("daily")) history.keep_days = read_retention(*daily);
    if (const auto hourly = keys.find("hourly")) {
      history.keep_hours = read_retention(*hourly);
      if (history.keep_hours > history.keep_days)
        hourly->fail("hourly is longer than daily", "raise daily too");
    }
  } else {
    history.keep_days = read_retention(keep);
  }
  history.keep_hours = std::min(history.keep_hours, history.keep_days);
}

std::int64_t read_history_size(const Value& value, std::int64_t least_megabytes) {
  const std::int64_t bytes = value.parse(parse_size_bytes);
  if (bytes < least_megabytes * 1'000'000)
    value.fail(fmt::format("{} must be at least {}MB", value.key(), least_megabytes));
  return bytes;
}

}  // namespace

HistoryPolicy read_history(const Value& section) {
  if (!section.is_null() && !section.is_mapping()) return {.enabled = section.boolean()};
  const Mapping keys(section, "history", {"keep", "max_unstored", "max_disk", "max_redis"});
  HistoryPolicy history;
  if (const auto keep = keys.find("keep")) read_history_keep(*keep, history);
  if (const auto most = keys.find("max_unstored"))
    history.max_unstored = most->count(0, 10'000'000);
  if (const auto size = keys.find("max_disk")) history.max_disk_bytes = read_history_size(*size, 1);
  if (const auto size = keys.find("max_redis"))
    history.max_redis_bytes = read_history_size(*size, 8);
  return history;
}

}  // namespace headgate::config
