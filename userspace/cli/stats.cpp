#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

json::array without_zeros(const json::value& rows, std::string_view member) {
  json::array kept;
  for (const json::value& row : rows.as_array()) {
    if (row.at(member).to_number<std::uint64_t>() != 0) kept.push_back(row);
  }
  return kept;
}

void print_edge_stats(const json::value& edge) {
  fmt::print("Edge: {} packets passed, {} dropped; {} of {} source slots in use, {} evictions\n",
             shown(edge.at("passed")), shown(edge.at("dropped")),
             shown(edge.at("source_slots_in_use")), shown(edge.at("source_slots")),
             shown(edge.at("evictions")));
  print_table(without_zeros(edge.at("counts"), "packets"),
              {{"RULE", "rule"},
               {"VERDICT", "verdict"},
               {"REASON", "reason"},
               {"PACKETS", "packets"},
               {"BYTES", "bytes"}},
              "");
  print_table(edge.at("shadow"),
              {{"SHADOW OF RULE", "rule"}, {"PER", "per"}, {"WOULD DROP", "would_drop"}}, "");
}

void print_decision_stats(const json::value& decisions) {
  fmt::print(
      "Decisions: {} allowed, {} refused, {} banned, {} forbidden, {} unavailable; {} degraded\n",
      shown(decisions.at("allowed")), shown(decisions.at("refused")), shown(decisions.at("banned")),
      shown(decisions.at("forbidden")), shown(decisions.at("unavailable")),
      shown(decisions.at("degraded")));
  print_table(without_zeros(decisions.at("counts"), "count"),
              {{"TIER", "tier"}, {"ROUTE", "route"}, {"RESULT", "result"}, {"REQUESTS", "count"}},
              "");
  print_table(decisions.at("shadow"), {{"SHADOW LIMIT", "limit"}, {"WOULD REFUSE", "would_refuse"}},
              "");
}

}  // namespace

void stats(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "GET", "/v1/stats");
  invocation.report(result, [&] {
    print_edge_stats(result.at("edge"));
    fmt::print("\n");
    print_decision_stats(result.at("decisions"));
  });
}

}  // namespace headgate::cli
