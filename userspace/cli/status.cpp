#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"
#include "config/store_places.hpp"

namespace headgate::cli {
namespace {

void print_status_line(std::string_view topic, const std::string& text) {
  fmt::print("{:<11}{}\n", topic, text);
}

std::string in_brackets(const json::value& note) {
  return note.is_null() ? "" : fmt::format(" ({})", shown(note));
}

void print_edge_status(const json::value& status) {
  // A daemon that has not been restarted since an upgrade may lack a member.
  if (const auto* failure = status.as_object().if_contains("loader_failure");
      failure && !failure->is_null())
    print_status_line("loader", "STALLED, so the edge is not updated" + in_brackets(*failure));
  const json::array& interfaces = status.at("interfaces").as_array();
  if (interfaces.empty()) print_status_line("edge", "no interface");
  for (const json::value& interface : interfaces) {
    const std::string state =
        interface.at("attached").as_bool()
            ? fmt::format("attached in {} mode{}", shown(interface.at("mode")),
                          interface.at("dispatcher").as_bool() ? ", under libxdp's dispatcher" : "")
            : "NOT ATTACHED";
    print_status_line("edge", fmt::format("{}: {}{}", shown(interface.at("name")), state,
                                          in_brackets(interface.at("note"))));
  }
  for (const json::value& file : status.at("networks").as_array()) {
    print_status_line("data", fmt::format("{}: {} ranges, {}, {} old", shown(file.at("path")),
                                          shown(file.at("ranges")), shown(file.at("format")),
                                          shown_seconds(file.at("age_seconds"))));
  }
  if (const auto& error = status.at("data_error"); !error.is_null())
    print_status_line("data",
                      "a changed file was REFUSED, and the old data stays:\n" + text_of(error));
}

void print_certificates(const json::value& status) {
  const json::value* certificates = status.as_object().if_contains("certificates");
  if (certificates == nullptr) return;
  for (const json::value& file : certificates->as_array()) {
    print_status_line("tls",
                      fmt::format("{}: {} {}", shown(file.at("path")),
                                  file.at("expired").as_bool() ? "EXPIRED at" : "valid until",
                                  shown(file.at("expires_at"))));
  }
}

void print_status(const json::value& status) {
  print_status_line(
      "daemon", fmt::format("headgate {}, pid {}, up {}", shown(status.at("version")),
                            shown(status.at("pid")), shown_seconds(status.at("uptime_seconds"))));
  const json::value& config = status.at("config");
  print_status_line(
      "config", (config.is_null() ? "built in" : shown(config)) +
                    (status.at("last_reload_refused").as_bool() ? " (last reload REFUSED)" : ""));
  print_edge_status(status);
  for (const json::value& address : status.at("listen").as_array())
    print_status_line("api", shown(address));
  print_certificates(status);
  const json::value& store = status.at("store");
  print_status_line("store", fmt::format("{}: {}{}", shown(store.at("kind")),
                                         store.at("up").as_bool() ? "up" : "DOWN",
                                         in_brackets(store.at("failure"))));
  if (const json::value* keys = store.as_object().if_contains("keys_kind"))
    print_status_line("", describe_places(shown(store.at("kind")), shown(*keys)));
  for (const char* total : {"keys", "tenants", "bans", "promotions"})
    print_status_line(total, shown(status.at(total)));
  if (const json::value* policy = store.as_object().if_contains("eviction_policy");
      policy != nullptr && policy->is_string()) {
    print_status_line(
        "warning",
        fmt::format("Redis may evict counters: its maxmemory-policy is {}; set it to noeviction",
                    shown(*policy)));
  }
  for (const json::value& warning : status.at("warnings").as_array())
    print_status_line("warning", shown(warning));
}

}  // namespace

void status(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "GET", "/v1/status");
  // Its warnings are part of the report.
  invocation.has("json") ? invocation.report(result, {}) : print_status(result);
}

}  // namespace headgate::cli
