#include <fmt/format.h>

#include <string>
#include <vector>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/key_file.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string key_route(const Invocation& invocation) {
  return "/v1/keys/" + url_escaped(invocation.operands.front());
}

void print_keys(const json::value& keys) {
  print_table(keys,
              {{"ID", "id"}, {"TIER", "tier"}, {"TENANT", "tenant"}, {"CREATED", "created_at"}},
              "No keys.");
}

// An empty cell gives nothing, so what the key has stays.
json::object key_request(const KeyRow& row) {
  json::object request{{"key", row.secret}};
  const auto give = [&](std::string_view member, std::optional<std::string_view> cell) {
    if (cell && !cell->empty()) request[member] = *cell;
  };
  give("id", row.id);
  give("tier", row.tier);
  give("tenant", row.tenant);
  if (row.revoked) request["revoked"] = true;
  return request;
}

}  // namespace

void key_add(const Invocation& invocation) {
  const json::value key =
      ask_daemon(invocation, "POST", "/v1/keys", invocation.as_members({"id", "tier", "tenant"}));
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
  const Warnings warnings = read_key_file(path, [&](const KeyRow& row) {
    request.append(lines.empty() ? "" : ",").append(json::serialize(key_request(row)));
    lines.push_back(row.line);
  });
  request += "]}";
  if (!warnings.empty() && !invocation.has("force"))
    throw InputError({path}, "the file has keys that expire later, and a stored key has no expiry",
                     "--force imports them as lasting keys; nothing was imported");
  try {
    json::value result =
        json::parse(exchange_with_daemon(invocation, "PATCH", "/v1/keys", request));
    if (!warnings.empty())
      result.as_object()["warnings"] = json::array(warnings.begin(), warnings.end());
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
  const json::value key = ask_daemon(invocation, "PATCH", key_route(invocation),
                                     invocation.as_members({"tier", "tenant"}));
  invocation.report(key, [&] { print_keys(json::array(1, key)); });
}

void key_remove(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "DELETE", key_route(invocation));
  invocation.report(result,
                    [&] { fmt::print("Removed the key {}.\n", shown(result.at("removed"))); });
}

void key_list(const Invocation& invocation) {
  json::value result = json::object();
  json::array& keys = result.as_object()["keys"].emplace_array();
  std::string after;
  do {
    json::value page = ask_daemon(invocation, "GET", "/v1/keys?after=" + url_escaped(after));
    for (json::value& key : page.at("keys").as_array()) keys.push_back(std::move(key));
    after = text_of(page.at("next"));
  } while (!after.empty());
  invocation.report(result, [&] { print_keys(result.at("keys")); });
}

}  // namespace headgate::cli
