#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string shown_port(const json::value& port) { return port.is_null() ? "any" : shown(port); }

std::string shown_end(const json::value& end) { return end.is_null() ? "ongoing" : shown(end); }

void print_patterns(const json::value& flood) {
  const json::array& patterns = flood.at("patterns").as_array();
  if (patterns.empty()) return;
  fmt::print("\nPatterns under the rule {}, from {}:\n", shown(flood.at("rule")),
             shown(flood.at("started_at")));
  for (const json::value& pattern : patterns) {
    fmt::print("  {:3.0f}%  {}{}\n        tcpdump '{}'\n",
               100 * pattern.at("share").to_number<double>(), shown(pattern.at("description")),
               pattern.at("current").as_bool() ? "" : " (ended)", shown(pattern.at("filter")));
  }
}

}  // namespace

void floods(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "GET", "/v1/floods");
  invocation.report(result, [&] {
    print_table(result.at("floods"),
                {{"KIND", "kind"},
                 {"PORT", "port", shown_port},
                 {"FROM PORT", "source_port", shown_port},
                 {"STARTED", "started_at"},
                 {"ENDED", "ended_at", shown_end},
                 {"PEAK/S", "peak_per_second"},
                 {"ACTION", "action"}},
                "No floods.");
    for (const json::value& flood : result.at("floods").as_array()) print_patterns(flood);
    for (const json::value& reason : result.at("stood_down").as_array())
      fmt::print("note: {}\n", shown(reason));
  });
}

}  // namespace headgate::cli
