// The control routes that read the usage history.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <optional>

#include "api/admin/control.hpp"
#include "api/admin/export_formats.hpp"
#include "api/admin/json_fields.hpp"
#include "base/text.hpp"
#include "history/history.hpp"
#include "identity/caller.hpp"
#include "model/usage_event.hpp"

namespace headgate::control_routes {
namespace {

constexpr const char* kDamagedHistory = "history.db is damaged, so some use is missing";

// A date stands for its start in UTC, or for its end if it ends a range.
std::optional<Hour> hour_in_query(const JsonFields& query, std::string_view name) {
  auto text = query.text(name);
  if (!text) return std::nullopt;
  std::ranges::replace(*text, ' ', '+');  // as a query spells a plus that is not escaped
  for (const char* format : {"%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M%z"}) {
    std::tm parts{};
    const char* end = strptime(text->c_str(), format, &parts);
    const std::chrono::year_month_day date =
        std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
    if (end == nullptr || *end != '\0' || !date.ok() || date.year() < std::chrono::year(1970))
      continue;
    const bool is_date = text->find('T') == std::string::npos;
    const std::chrono::seconds time(is_date && name == "to"
                                        ? 86400
                                        : (parts.tm_hour * 3600) + (parts.tm_min * 60) +
                                              parts.tm_sec - parts.tm_gmtoff);
    if (time.count() % 3600 != 0)
      throw HttpError::invalid(fmt::format("{} must be a whole hour in UTC", name));
    return std::chrono::floor<std::chrono::hours>(std::chrono::sys_days(date) + time);
  }
  throw HttpError::invalid(
      fmt::format("{} is {}; write a date as 2026-01-31, or an hour as 2026-01-31T00:00+01:00",
                  name, quote_unless_secret(*text)));
}

PolicyPtr policy_with_history(const Control& control) {
  PolicyPtr policy = control.policy.get();
  if (!policy->history.enabled)
    throw HttpError(409, "conflict", "the configuration has \"history: off\"");
  return policy;
}

void check_order(const HourRange& range) {
  if (range.from >= range.to) throw HttpError::invalid("from must come before to");
}

template <typename Ask>
auto ask_history(const Ask& ask) {
  try {
    return ask();
  } catch (const InputError& error) {
    throw HttpError::invalid(fmt::format("{}; {}", error.message(), error.hint()));
  }
}

void check_history_subject(std::string_view subject) {
  constexpr auto kKinds =
      std::to_array<std::string_view>({"key", "user", kTenantUserKind, "tenant"});
  const std::size_t colon = subject.find(':');
  if (subject == kOtherSubject || (colon != std::string_view::npos && colon + 1 < subject.size() &&
                                   std::ranges::count(kKinds, subject.substr(0, colon)) != 0))
    return;
  throw HttpError::invalid(
      fmt::format("{} has no history; write key:ID, user:ID, tenant-user:TENANT/ID or tenant:ID",
                  quote_unless_secret(subject)));
}

ExportGrouping read_grouping(const JsonFields& query) {
  ExportGrouping grouping;
  const std::string list = query.text("by").value_or("");
  for (std::string_view rest = list; !rest.empty();) {
    const std::string_view word = take_item(rest, ",");
    if (word != "day" && word != "tenant" && word != "subject")
      throw HttpError::invalid("by must be day, tenant, or day,tenant");
    grouping.by_day |= word == "day";
    grouping.by_tenant |= word == "tenant";
  }
  return grouping;
}

std::string export_usage(Control& control, const ControlCall& call, bool as_csv) {
  const json::value parameters = call.query;
  const JsonFields query(parameters, {"from", "to", "by", "partial"});
  const auto from = hour_in_query(query, "from");
  const auto to = hour_in_query(query, "to");
  if (!from || !to) throw HttpError::invalid("give from and to, as dates such as 2026-01-31");
  const HourRange range{*from, *to};
  check_order(range);
  const ExportGrouping grouping = read_grouping(query);
  const bool may_be_partial = query.query_flag("partial", false);
  const PolicyPtr policy = policy_with_history(control);

  Warnings warnings = control.history.catch_up(range);
  // An invoice that is quietly short is worse than one that is late.
  const auto refuse_if_short = [&] {
    if (!warnings.empty() && !may_be_partial)
      throw StoreUnavailable(
          fmt::format("the export may lack some use: {}. Add --partial, or partial=true, for what "
                      "this host has",
                      warnings.front()));
  };
  refuse_if_short();
  const UsageExport usage = ask_history([&] {
    return UsageExport({control.history.file(), policy->history, system_now(), range}, grouping);
  });
  if (usage.damaged()) warnings.emplace_back(kDamagedHistory);
  refuse_if_short();
  if (as_csv) return export_as_csv(usage, grouping);
  if (usage.has_other())
    warnings.emplace_back("\"other\" sums the unstored callers for which there was no room");
  return export_as_json(usage, grouping,
                        {{"from", format_instant(range.from)},
                         {"to", format_instant(range.to)},
                         {"warnings", json::array(warnings.begin(), warnings.end())}});
}

// The last 30 days, or the last 48 hours.
HourRange range_of_history(const JsonFields& query, bool by_day, Instant now) {
  using std::chrono::days;
  using std::chrono::hours;
  const Hour end = by_day ? Hour(std::chrono::floor<days>(now) + days(1))
                          : std::chrono::floor<hours>(now) + hours(1);
  const Hour to = hour_in_query(query, "to").value_or(end);
  const HourRange range{hour_in_query(query, "from").value_or(to - days(by_day ? 30 : 2)), to};
  check_order(range);
  return {range.from, std::max(range.from, std::min(to, end))};
}

}  // namespace

json::value show_history(Control& control, const ControlCall& call) {
  const json::value parameters = call.query;
  const JsonFields query(parameters, {"from", "to", "by"});
  const std::string by = query.text("by").value_or("day");
  if (by != "day" && by != "hour") throw HttpError::invalid("by must be day or hour");
  const bool by_day = by == "day";
  check_history_subject(call.target);
  const PolicyPtr policy = policy_with_history(control);
  const HistoryFile& file = control.history.file();
  const Instant now = system_now();
  HourRange range = range_of_history(query, by_day, now);
  if (by_day || !query.has("from"))
    range.from = std::max(range.from, first_hour_kept(file, policy->history, now, by_day));

  Warnings warnings = control.history.catch_up(range);
  SubjectHistory history = ask_history(
      [&] { return history_of_subject({file, policy->history, now, range}, call.target, by_day); });
  if (history.damaged) warnings.emplace_back(kDamagedHistory);
  // An id that has no use may be a secret, pasted by mistake.
  const std::string_view id = id_of_subject(call.target);
  const std::string subject =
      !history.periods.empty() || !may_be_secret(id) || control.account_cache.key_by_id(id) ||
              control.account_cache.tier_of_tenant(id)
          ? call.target
          : call.target.substr(0, call.target.size() - id.size()) + quote_unless_secret(id);

  UsageAmounts total;
  json::array periods;
  for (Hour start = by_day ? Hour(std::chrono::floor<std::chrono::days>(range.from)) : range.from;
       start < range.to; start += std::chrono::hours(by_day ? 24 : 1)) {
    const UsageAmounts& amounts = history.periods[start];
    total.add(amounts);
    periods.push_back(with_amounts({{"start", format_instant(start)}}, amounts));
  }
  return {{"subject", subject},
          {"by", by},
          {"from", format_instant(range.from)},
          {"to", format_instant(range.to)},
          {"total", with_amounts({}, total)},
          {"periods", std::move(periods)},
          {"warnings", json::array(warnings.begin(), warnings.end())}};
}

std::string export_json(Control& control, const ControlCall& call, std::string& /*body*/) {
  return export_usage(control, call, false);
}

std::string export_csv(Control& control, const ControlCall& call, std::string& /*body*/) {
  return export_usage(control, call, true);
}

}  // namespace headgate::control_routes
