// The commands that read the usage history: history and export.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string history_query(const Invocation& invocation) {
  std::string query = "?";
  for (const char* flag : {"from", "to"}) {
    if (const auto value = invocation.value(flag))
      query += fmt::format("{}={}&", flag, url_escaped(*value));
  }
  if (invocation.has("by"))
    query += "by=" + url_escaped(fmt::format("{}", fmt::join(invocation.values("by"), ",")));
  return invocation.has("partial") ? query + "&partial=true" : query;
}

// "tokens 1200, images 3"
std::string shown_amounts(const json::value& amounts) {
  std::vector<std::string> parts;
  for (const auto& amount : amounts.as_object())
    parts.push_back(fmt::format("{} {}", printable(amount.key()), shown(amount.value())));
  return parts.empty() ? "-" : fmt::format("{}", fmt::join(parts, ", "));
}

// From the first period with any use, each with a bar: # for allowed, and x for refused.
json::array with_bars(const json::array& periods, bool by_day) {
  constexpr double kWidth = 30;
  const auto count = [](const json::value& period, std::string_view member) {
    return period.at(member).to_number<double>();
  };
  double most = 1;
  for (const json::value& period : periods)
    most = std::max(most, count(period, "allowed") + count(period, "refused"));
  json::array rows;
  for (const json::value& period : periods) {
    const auto stroke = [&](std::string_view member, char mark) {
      const double length = std::ceil(std::max(count(period, member), 0.0) / most * kWidth);
      return std::string(static_cast<std::size_t>(length), mark);
    };
    const std::string bar = stroke("allowed", '#') + stroke("refused", 'x');
    if (rows.empty() && bar.empty() && period.at("cost") == 0 &&
        period.at("units").as_object().empty())
      continue;
    json::object& row = rows.emplace_back(period).as_object();
    const std::string start = text_of(period.at("start"));
    row["start"] = by_day ? start.substr(0, 10) : start.substr(0, 10) + " " + start.substr(11, 5);
    row["bar"] = bar;
  }
  return rows;
}

}  // namespace

void history(const Invocation& invocation) {
  const std::string& subject = invocation.operands.front();
  const json::value result = ask_daemon(
      invocation, "GET", "/v1/history/" + url_escaped(subject) + history_query(invocation));
  invocation.report(result, [&] {
    const bool by_day = result.at("by") == "day";
    fmt::print("{}, from {} to {}\n", shown(result.at("subject")), shown(result.at("from")),
               shown(result.at("to")));
    json::array rows = with_bars(result.at("periods").as_array(), by_day);
    if (!rows.empty()) {
      json::object& total = rows.emplace_back(result.at("total")).as_object();
      total["start"] = "total";
      total["bar"] = "";
    } else if (subject.starts_with("user:")) {
      fmt::print(stderr, "note: a user who has a tenant is tenant-user:TENANT/ID\n");
    }
    print_table(rows,
                {{by_day ? "DAY (UTC)" : "HOUR (UTC)", "start"},
                 {"# ALLOWED, x REFUSED", "bar"},
                 {"ALLOWED", "allowed"},
                 {"REFUSED", "refused"},
                 {"COST", "cost"},
                 {"UNITS", "units", shown_amounts},
                 {"REFUSED BY", "refused_by", shown_amounts}},
                "No use.");
  });
}

void export_usage(const Invocation& invocation) {
  if (!invocation.has("from") || !invocation.has("to"))
    throw InputError("export needs --from and --to", "as in --from 2026-01-01 --to 2026-01-31");
  const bool as_json = invocation.has("json");
  std::string text = exchange_with_daemon(
      invocation, "GET", (as_json ? "/v1/export" : "/v1/export.csv") + history_query(invocation),
      {});
  if (as_json) text += '\n';
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw_errno("write the export");
}

}  // namespace headgate::cli
