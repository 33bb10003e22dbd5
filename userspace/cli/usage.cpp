#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

void report_usage(const Invocation& invocation, std::string_view method) {
  const json::value result =
      ask_daemon(invocation, method, "/v1/usage/" + url_escaped(invocation.operands.front()));
  invocation.report(result, [&] {
    const json::value& tier = result.at("tier");
    fmt::print("{}{}{}\n", shown(result.at("subject")),
               tier.is_null() ? "" : ", tier " + shown(tier),
               result.at("degraded").as_bool() ? " (this host's figures: the store is away)" : "");
    print_table(result.at("limits"),
                {{"NAME", "name"},
                 {"ROUTE", "route"},
                 {"UNIT", "unit"},
                 {"LIMIT", "limit"},
                 {"USED", "used"},
                 {"REMAINING", "remaining"},
                 {"RESETS IN", "reset", shown_seconds}},
                "No limits.");
    if (text_of(result.at("subject")).starts_with("user:"))
      fmt::print(stderr, "note: a user who has a tenant is tenant-user:TENANT/ID\n");
  });
}

}  // namespace

void usage(const Invocation& invocation) { report_usage(invocation, "GET"); }

void reset(const Invocation& invocation) { report_usage(invocation, "DELETE"); }

}  // namespace headgate::cli
