#include <fmt/ranges.h>

#include <string>
#include <vector>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/key_file.hpp"
#include "cli/limit_flags.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string key_route(const Invocation& invocation) {
  return "/v1/keys/" + url_escaped(invocation.operands.front());
}

void print_keys(const json::value& keys) {
  print_table(keys,
              {{"ID", "id"},
               {"TIER", "tier"},
               {"TENANT", "tenant"},
               {"STATUS", "status"},
               {"CREATED", "created_at"},
               {"EXPIRES", "expires_at"},
               {"LAST USED", "last_used_at"},
               {"LIMITS", "limits", shown_limits}},
              "No keys.");
}

void report_key(const Invocation& invocation, const json::value& key) {
  invocation.report(key, [&] { print_keys(json::array(1, key)); });
}

// An empty cell gives nothing, so what the key has stays.
json::object key_request(const KeyRow& row) {
  json::object request;
  const auto give = [&](std::string_view member, std::optional<std::string_view> cell) {
    if (cell && !cell->empty()) request[member] = *cell;
  };
  give("key", row.secret);
  if (row.sha256) request["sha256"] = fmt::format("{:02x}", fmt::join(*row.sha256, ""));
  give("id", row.id);
  give("tier", row.tier);
  give("tenant", row.tenant);
  const auto& [revoked, suspended, expires_at] = row.status;
  if (revoked) request["revoked"] = true;
  if (suspended) request["suspended"] = *suspended;
  if (expires_at)
    request["expires"] = *expires_at == Instant::max() ? "never" : format_instant(*expires_at);
  return request;
}

}  // namespace

void key_add(const Invocation& invocation) {
  const json::value key = ask_daemon(
      invocation, "POST", "/v1/keys",
      with_limit_flags(invocation.as_members({"id", "tier", "tenant", "expires"}), invocation));
  invocation.report(key, [&] {
    fmt::print(stderr, "Added the key {}. Its secret is shown only this once:\n",
               shown(key.at("id")));
    fmt::print("{}\n", text_of(key.at("secret")));
  });
}

void key_import(const Invocation& invocation) {
  const std::string& path = invocation.operands.front();
  // As text, since a million rows as JSON values take several times the memory.
  std::string request = fmt::format(R"({{"force":{},"keys":[)", invocation.has("force"));
  std::vector<std::size_t> lines;
  read_key_file(path, [&](const KeyRow& row) {
    request.append(lines.empty() ? "" : ",").append(json::serialize(key_request(row)));
    lines.push_back(row.line);
  });
  request += "]}";
  try {
    const json::value result =
        json::parse(exchange_with_daemon(invocation, "PATCH", "/v1/keys", request));
    invocation.report(result, [&] {
      const json::value& revoked = result.at("revoked");
      fmt::print("Keys imported: {}{}\n", shown(result.at("imported")),
                 revoked == 0 ? "" : ", revoked: " + shown(revoked));
    });
  } catch (const BadElement& error) {
    throw InputError({path, lines.at(error.index)}, error.message(),
                     "correct that row and import the file again; nothing was imported");
  }
}

void key_set(const Invocation& invocation) {
  report_key(invocation,
             ask_daemon(invocation, "PATCH", key_route(invocation),
                        with_limit_flags(invocation.as_members({"tier", "tenant", "expires"}),
                                         invocation)));
}

void key_rotate(const Invocation& invocation) {
  const json::value key = ask_daemon(invocation, "POST", key_route(invocation) + "/rotate",
                                     invocation.as_members({"overlap"}));
  invocation.report(key, [&] {
    const json::value& end = key.at("old_secret_expires_at");
    fmt::print(stderr, "The old secret of {} {}. The new one is shown only this once:\n",
               shown(key.at("id")),
               end.is_null() ? "no longer works" : "works until " + shown(end));
    fmt::print("{}\n", text_of(key.at("secret")));
  });
}

void key_suspend(const Invocation& invocation) {
  report_key(invocation, ask_daemon(invocation, "POST", key_route(invocation) + "/suspend"));
}

void key_resume(const Invocation& invocation) {
  report_key(invocation, ask_daemon(invocation, "POST", key_route(invocation) + "/resume"));
}

void key_remove(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "DELETE", key_route(invocation));
  invocation.report(result,
                    [&] { fmt::print("Removed the key {}.\n", shown(result.at("removed"))); });
}

void key_list(const Invocation& invocation) {
  std::string route = "/v1/keys?";
  for (const char* filter : {"tenant", "tier"}) {
    if (const auto value = invocation.value(filter))
      route += fmt::format("{}={}&", filter, url_escaped(*value));
  }
  json::value result = json::object();
  json::array keys;
  std::string after;
  do {
    json::value page = ask_daemon(invocation, "GET", route + "after=" + url_escaped(after));
    for (json::value& key : page.at("keys").as_array()) keys.push_back(std::move(key));
    after = text_of(page.at("next"));
    if (const json::value* warnings = page.as_object().if_contains("warnings"))
      result.as_object()["warnings"] = *warnings;
  } while (!after.empty());
  result.as_object()["keys"] = std::move(keys);
  invocation.report(result, [&] { print_keys(result.at("keys")); });
}

}  // namespace headgate::cli
