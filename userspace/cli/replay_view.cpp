#include "cli/replay_view.hpp"

#include <fmt/format.h>

#include <cstdio>

#include "cli/table.hpp"

namespace headgate::cli {
namespace {

json::value replayed_rule_as_json(const replay::RuleFigures& rule, bool is_capture) {
  json::object row{{"passed", rule.passed}, {"refused", rule.refused}};
  if (is_capture) {
    row["rule"] = text_or_null(rule.rule);
  } else {
    row["tier"] = text_or_null(rule.tier);
    row["route"] = text_or_null(rule.route);
  }
  return row;
}

json::value refused_client_as_json(const replay::ClientFigures& client, bool is_capture) {
  // A log's users are any bytes, and JSON is UTF-8.
  json::object row{{"client", shown(json::value(client.client))}, {"refused", client.refused}};
  if (!is_capture) return row;
  const auto& [asn, country] = client.origin;
  row["asn"] = asn != 0 ? json::value(asn) : json::value();
  row["asn_name"] = text_or_null(client.asn_name);
  row["country"] = text_or_null({country.data(), country == Country{} ? 0 : country.size()});
  return row;
}

std::string shown_as_it_is(const json::value& text) { return text_of(text); }

}  // namespace

json::object replay_as_json(const replay::Report& report) {
  json::array rules;
  for (const auto& rule : report.rules)
    rules.push_back(replayed_rule_as_json(rule, report.is_capture));
  json::array limits;
  for (const auto& [rule, limit, shadow, refused] : report.limits) {
    json::object row{{"limit", limit}, {"shadow", shadow}, {"refused", refused}};
    if (report.is_capture) row["rule"] = text_or_null(rule);
    limits.emplace_back(std::move(row));
  }
  json::array clients;
  for (const auto& client : report.most_refused)
    clients.push_back(refused_client_as_json(client, report.is_capture));
  json::array unreadable;
  for (const auto& [number, problem] : report.first_unreadable)
    unreadable.emplace_back(json::object{{"record", number}, {"problem", problem}});

  return {
      {"kind", report.is_capture ? "capture" : "log"},
      {"total", report.passed + report.refused},
      {"passed", report.passed},
      {"refused", report.refused},
      {"skipped", report.skipped},
      {"out_of_order", report.late},
      {"unreadable", report.unreadable},
      {"first_unreadable", std::move(unreadable)},
      {"started_at", format_instant(std::chrono::floor<std::chrono::seconds>(*report.first_at))},
      {"seconds", std::chrono::duration<double>(report.span()).count()},
      {"rules", std::move(rules)},
      {"limits", std::move(limits)},
      {"most_refused", std::move(clients)},
      {"notes", json::array(report.notes.begin(), report.notes.end())},
      {"warnings", json::array(report.warnings.begin(), report.warnings.end())}};
}

json::object suggestion_as_json(const replay::Report& report, double share, std::string_view yaml) {
  if (report.suggestions.empty()) {
    throw std::runtime_error(fmt::format("nothing to suggest: no client came under {}",
                                         report.is_capture ? "a rule" : "the limits of a tier"));
  }
  std::string heading =
      fmt::format("# Limits that {:g}% of clients stayed under, in {} of traffic.\n", share * 100,
                  format_span(report.span()));
  std::vector<ClientLimit> limits;
  json::array rows;
  for (const auto& [limit, clients, clients_under, sampled] : report.suggestions) {
    const std::string_view place = limit.at_edge ? "rule" : "tier";
    heading += fmt::format("# {} {}: {} with a burst of {} suits {} of {}{} clients\n", place,
                           limit.name, limit.rate_text(), limit.burst_text(), clients_under,
                           sampled ? "a sample of " : "", clients);
    limits.push_back(limit);
    rows.emplace_back(json::object{{place, limit.name},
                                   {"rate", limit.rate_text()},
                                   {"burst", limit.burst},
                                   {"clients", clients},
                                   {"clients_under", clients_under},
                                   {"sampled", sampled}});
  }
  const std::string configuration = with_client_limits(yaml, limits);
  if (configuration.find(kPasswordPlaceholder) != std::string::npos) {
    heading +=
        fmt::format("# Before use, put the password back in place of {}.\n", kPasswordPlaceholder);
  }
  return {
      {"share", share}, {"limits", std::move(rows)}, {"configuration", heading + configuration}};
}

void print_replay(const json::object& result) {
  const bool is_capture = result.at("kind") == "capture";
  const auto number = [&](std::string_view member) {
    return result.at(member).to_number<double>();
  };
  fmt::print("{} {} in {} from {}: {} passed, {} refused ({:.2f}%)\n", shown(result.at("total")),
             is_capture ? "packets" : "requests",
             format_span(Micros(static_cast<std::int64_t>(number("seconds") * 1e6))),
             shown(result.at("started_at")), shown(result.at("passed")),
             shown(result.at("refused")), 100 * number("refused") / number("total"));
  if (number("skipped") != 0) {
    fmt::print("Skipped, as not {}: {}\n", is_capture ? "arriving" : "requests",
               shown(result.at("skipped")));
  }

  const auto section = [&](std::string_view member, std::initializer_list<Column> columns) {
    if (!result.at(member).as_array().empty()) fmt::print("\n");
    print_table(result.at(member), columns, "");
  };
  const Column passed{"PASSED", "passed"};
  const Column refused{"REFUSED", "refused"};
  const Column client{"MOST REFUSED", "client", shown_as_it_is};
  if (is_capture) {
    section("rules", {{"RULE", "rule"}, passed, refused});
    section("limits", {{"RULE", "rule"}, {"LIMIT", "limit"}, {"SHADOW", "shadow"}, refused});
    section("most_refused",
            {client, refused, {"COUNTRY", "country"}, {"ASN", "asn"}, {"NAME", "asn_name"}});
  } else {
    section("rules", {{"TIER", "tier"}, {"ROUTE", "route"}, passed, refused});
    section("limits", {{"LIMIT", "limit"}, {"SHADOW", "shadow"}, refused});
    section("most_refused", {client, refused});
  }
  for (const json::value& note : result.at("notes").as_array())
    fmt::print("\nnote: {}\n", shown(note));
}

void print_unreadable(const json::object& result) {
  if (result.at("first_unreadable").as_array().empty()) return;
  std::fflush(stdout);
  fmt::print(stderr, "warning: unreadable records: {}, starting with\n",
             shown(result.at("unreadable")));
  for (const json::value& record : result.at("first_unreadable").as_array()) {
    fmt::print(stderr, "  {} {}: {}\n", result.at("kind") == "capture" ? "packet" : "line",
               shown(record.at("record")), text_of(record.at("problem")));
  }
}

}  // namespace headgate::cli
