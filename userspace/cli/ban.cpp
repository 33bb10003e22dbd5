#include <fmt/format.h>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/ssh_session.hpp"
#include "cli/table.hpp"
#include "daemon/privileges.hpp"
#include "geo/parser_process.hpp"
#include "geo/source_list.hpp"

namespace headgate::cli {
namespace {

Prefix target_at(const Location& where, std::string_view text) {
  if (const auto prefix = parse_prefix(trim(text))) return unmap_nat64(*prefix);
  throw InputError(where, quote_unless_secret(text) + " is not an address or a CIDR",
                   "write 203.0.113.7 or 2001:db8::/32; ASNs and countries go in edge.deny");
}

std::vector<Prefix> targets_to_ban(const Invocation& invocation) {
  if (invocation.operands.empty() && !invocation.has("file"))
    throw InputError("TARGET is missing", "give an address, a CIDR or --file");
  std::vector<Prefix> targets;
  targets.reserve(invocation.operands.size());
  for (const std::string& operand : invocation.operands) {
    targets.push_back(target_at({}, operand));
    refuse_mistyped_length(operand, ListUse::kBan);
  }
  const ListOptions options{ListUse::kBan, invocation.values("service"),
                            invocation.values("region")};
  if (!invocation.has("file") && (invocation.has("service") || invocation.has("region")))
    throw InputError("--service and --region pick from a file", "name it with --file");
  isolate_parsers(drop_privileges);
  for (const std::string& file : invocation.values("file")) {
    const auto add = [&](const SourceEntry&, std::string_view text, std::size_t line) {
      targets.push_back(target_at({file, line}, text));
    };
    read_source_list(file, add, options);
  }
  return targets;
}

void refuse_lock_out(const std::vector<Prefix>& targets) {
  for (const Address client : ssh_client_addresses()) {
    for (const Prefix& target : targets) {
      if (!target.contains(unmap_nat64(client))) continue;
      throw InputError(fmt::format("banning {} would cut off your SSH session, which comes from {}",
                                   to_string(target), to_string(client)),
                       "add --force if you mean it");
    }
  }
}

std::string shown_time_left(const json::value& seconds) {
  return seconds.is_null() ? "until lifted" : shown_seconds(seconds);
}

std::string shown_allow_lists(const json::value& lists) {
  std::string text;
  for (const json::value& list : lists.as_array())
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", shown(list.at("list")),
                        list.at("whole").as_bool() ? "" : " (in part)");
  return text.empty() ? "-" : text;
}

}  // namespace

void ban(const Invocation& invocation) {
  const auto targets = targets_to_ban(invocation);
  if (!invocation.has("force")) refuse_lock_out(targets);
  json::object request = invocation.as_members({"for", "reason"});
  for (const char* flag : {"force", "shorten"}) {
    if (invocation.has(flag)) request[flag] = true;
  }
  json::array& listed = request["targets"].emplace_array();
  for (const Prefix& target : targets) listed.emplace_back(to_string(target));

  const json::value result = ask_daemon(invocation, "POST", "/v1/bans", std::move(request));
  invocation.report(result, [&] {
    const json::value& expiry = result.at("expires_at");
    fmt::print(
        "Banned {} until {}.\n",
        targets.size() == 1 ? to_string(targets[0]) : shown(result.at("banned")) + " targets",
        expiry.is_null() ? "lifted" : shown(expiry));
  });
}

void unban(const Invocation& invocation) {
  const json::value result =
      ask_daemon(invocation, "DELETE", "/v1/bans/" + url_escaped(invocation.operands.front()));
  invocation.report(result,
                    [&] { fmt::print("Lifted the ban on {}.\n", shown(result.at("removed"))); });
}

void bans(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "GET", "/v1/bans");
  invocation.report(result, [&] {
    print_table(result.at("bans"),
                {{"TARGET", "target"},
                 {"SINCE", "created_at"},
                 {"LEFT", "remaining_seconds", shown_time_left},
                 {"AUTOMATIC", "automatic"},
                 {"SCOPE", "scope"},
                 {"LIFTED BY", "lifted_by", shown_allow_lists},
                 {"REASON", "reason"}},
                "No bans.");
  });
}

}  // namespace headgate::cli
