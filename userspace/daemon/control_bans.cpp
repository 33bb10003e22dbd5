// The control routes for bans.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.hpp"
#include "daemon/control.hpp"
#include "daemon/control_members.hpp"
#include "policy/quantities.hpp"

namespace headgate::control_routes {
namespace {

Prefix ban_target(std::string_view text) {
  if (const auto prefix = parse_prefix(trim(text))) return *prefix;
  throw ControlError::invalid(quote(text) + " is not an address or a CIDR");
}

std::vector<Prefix> ban_targets(const Members& members) {
  if (!members.has("targets")) return {ban_target(members.required_text("target"))};
  if (members.has("target")) throw ControlError::invalid("give target or targets, not both");
  std::vector<Prefix> targets;
  for (const json::value& target : members.list("targets")) {
    if (!target.is_string()) throw ControlError::invalid("targets must hold strings");
    targets.push_back(ban_target(target.get_string()));
  }
  std::ranges::sort(targets);
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

std::optional<Instant> ban_expiry(const Members& members, Instant now) {
  const auto length = members.text("for");
  if (!length) return std::nullopt;
  try {
    const Micros span = parse_duration(*length);
    if (span <= Micros::zero()) throw InputError("a ban must last some time", "write \"10min\"");
    return now + span;
  } catch (const InputError& error) {
    throw ControlError::invalid(fmt::format("for: {}; {}", error.message(), error.hint()));
  }
}

json::value ban_json(const Ban& ban, Instant now) {
  constexpr std::array<std::string_view, 3> kScopes{"all", "ports", "requests"};
  json::object entry{{"target", to_string(ban.target)},
                     {"automatic", ban.automatic},
                     {"scope", kScopes.at(static_cast<std::size_t>(ban.scope))},
                     {"reason", text_or_null(ban.reason)},
                     {"created_at", format_instant(ban.created_at)},
                     {"expires_at", nullptr},
                     {"remaining_seconds", nullptr}};
  if (ban.expires_at) {
    entry["expires_at"] = format_instant(*ban.expires_at);
    entry["remaining_seconds"] = ceil_seconds(*ban.expires_at - now);
  }
  return entry;
}

// A ban does not apply to what the configuration protects. The operator should hear of that.
json::array ban_warnings(Control& control, const std::vector<Prefix>& targets) {
  constexpr std::size_t kMostTargetsAskedAbout = 100;
  const PolicyPtr policy = control.hub.policy();
  json::array warnings;
  for (const Prefix& target :
       std::span(targets).first(std::min(targets.size(), kMostTargetsAskedAbout))) {
    const auto warn = [&](std::string_view list) {
      warnings.emplace_back(
          fmt::format("{} overlaps {}, which takes precedence", to_string(target), list));
    };
    if (policy->clients.proxies.overlaps(target.range())) warn("clients.proxies");
    if (policy->api.allow.overlaps(target.range())) warn("api.allow");
    if (control.keeper.allows(target)) warn("edge.allow");
  }
  return warnings;
}

}  // namespace

json::value list_bans(Control& control, const ControlCall& /*call*/) {
  const Instant now = system_now();
  auto bans = control.directory.bans(now);
  std::ranges::sort(bans, {}, &Ban::target);
  json::array entries;
  for (const Ban& ban : bans) entries.push_back(ban_json(ban, now));
  return json::object{{"bans", std::move(entries)}};
}

json::value add_bans(Control& control, const ControlCall& call) {
  const Members members(call.body, {"target", "targets", "for", "reason"});
  const auto targets = ban_targets(members);
  const Instant now = system_now();
  const Ban model{.reason = members.text("reason").value_or(""),
                  .created_at = now,
                  .expires_at = ban_expiry(members, now)};
  std::vector<Ban> bans(targets.size(), model);
  for (std::size_t i = 0; i < bans.size(); ++i) bans[i].target = targets[i];

  control.registry.put_bans(bans);
  control.keeper.send_changes(control.directory);
  if (targets.size() == 1)
    spdlog::info("banned target={} reason={}", to_string(targets.front()), quote(model.reason));
  else
    spdlog::info("banned count={} reason={}", targets.size(), quote(model.reason));
  return {{"banned", bans.size()},
          {"expires_at", text_or_null(model.expires_at ? format_instant(*model.expires_at) : "")},
          {"warnings", ban_warnings(control, targets)}};
}

json::value remove_ban(Control& control, const ControlCall& call) {
  const Prefix target = ban_target(call.target);
  const bool removed = control.registry.remove_bans(target).was_in_force;
  const auto other = control.directory.ban_covering(target.base, system_now());
  const std::string still = other ? fmt::format("the ban on {} covers {}", to_string(other->target),
                                                to_string(target.base))
                                  : "";
  if (!removed) {
    throw ControlError::not_found(
        fmt::format("there is no ban on {}{}{}", to_string(target), other ? "; " : "", still));
  }
  control.keeper.send_changes(control.directory);
  spdlog::info("unbanned target={}", to_string(target));
  json::array warnings;
  if (other) warnings.emplace_back(still);
  return {{"removed", to_string(target)}, {"warnings", warnings}};
}

}  // namespace headgate::control_routes
