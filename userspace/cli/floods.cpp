#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string shown_port(const json::value& port) { return port.is_null() ? "any" : shown(port); }

std::string shown_end(const json::value& end) { return end.is_null() ? "ongoing" : shown(end); }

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
    for (const json::value& reason : result.at("stood_down").as_array())
      fmt::print("note: {}\n", shown(reason));
  });
}

}  // namespace headgate::cli
