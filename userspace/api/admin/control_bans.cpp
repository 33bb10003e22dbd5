// The control routes for bans.

#include <fmt/format.h>

#include <algorithm>

#include "api/admin/ban_guard.hpp"
#include "api/admin/control.hpp"
#include "api/admin/json_fields.hpp"
#include "base/text.hpp"
#include "config/quantities.hpp"
#include "geo/source_list.hpp"

namespace headgate::control_routes {
namespace {

Prefix ban_target(std::string_view text) {
  if (const auto prefix = parse_prefix(trim(text))) return unmap_nat64(*prefix);
  throw HttpError::invalid(quote_unless_secret(text) + " is not an address or a CIDR");
}

Prefix new_ban_target(std::string_view text) {
  try {
    refuse_mistyped_length(text, ListUse::kBan);
  } catch (const InputError& error) {
    throw HttpError::invalid(fmt::format("{}; {}", error.message(), error.hint()));
  }
  return ban_target(text);
}

std::vector<Prefix> ban_targets(const JsonFields& fields) {
  if (!fields.has("targets")) return {new_ban_target(fields.required_text("target"))};
  if (fields.has("target")) throw HttpError::invalid("give target or targets, not both");
  std::vector<Prefix> targets;
  for (const json::value& target : fields.list("targets")) {
    if (!target.is_string()) throw HttpError::invalid("targets must hold strings");
    targets.push_back(new_ban_target(target.get_string()));
  }
  std::ranges::sort(targets);
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

std::optional<Instant> ban_expiry(const JsonFields& fields, Instant now) {
  const auto length = fields.text("for");
  if (!length) return std::nullopt;
  const Micros span = parse_member("for", *length, parse_duration);
  if (span <= Micros::zero())
    throw HttpError::invalid("for: a ban must last some time; write \"10min\"");
  return now + span;
}

// A ban does not apply to what the configuration protects. The operator should hear of that.
class AllowLists {
 public:
  explicit AllowLists(const ActivePolicy& active)
      : policy_(active.get()), edge_allow_(active.edge_allow()) {}

  // Calls `visit` with the name of each list that lifts a ban there, and whether it lifts it whole.
  void visit_lifting(const Prefix& target, const auto& visit) const {
    const auto ask = [&](std::string_view name, const AddressSet& list) {
      if (list.overlaps(target.range())) visit(name, list.covers(target.range()));
    };
    ask("clients.proxies", policy_->clients.proxies);
    ask("api.allow", policy_->api.allow);
    ask("edge.allow", *edge_allow_);
  }

 private:
  PolicyPtr policy_;
  ActivePolicy::EdgeAllow edge_allow_;
};

json::value ban_json(const Ban& ban, const AllowLists& allow_lists, Instant now) {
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
  json::array& lifted_by = entry["lifted_by"].emplace_array();
  allow_lists.visit_lifting(ban.target, [&](std::string_view list, bool whole) {
    lifted_by.push_back(json::object{{"list", list}, {"whole", whole}});
  });
  return entry;
}

json::array ban_warnings(Control& control, const std::vector<Prefix>& targets) {
  constexpr std::size_t kMostTargetsAskedAbout = 100;
  const AllowLists allow_lists(control.policy);
  json::array warnings;
  for (const Prefix& target :
       std::span(targets).first(std::min(targets.size(), kMostTargetsAskedAbout))) {
    allow_lists.visit_lifting(target, [&](std::string_view list, bool /*whole*/) {
      warnings.emplace_back(
          fmt::format("{} overlaps {}, which takes precedence", to_string(target), list));
    });
  }
  return warnings;
}

// Drops the bans that would shorten one in force, and returns the longest of those in force.
std::optional<Ban> keep_longer_bans(std::vector<Ban>& bans, const AccountCache& account_cache,
                                    Instant now) {
  std::optional<Ban> longest;
  std::erase_if(bans, [&](const Ban& ban) {
    for (const Ban& held : account_cache.bans_on(ban.target, now)) {
      if (held.automatic || ends_at(held) <= ends_at(ban)) continue;
      if (!longest || ends_at(held) > ends_at(*longest)) longest = held;
      return true;
    }
    return false;
  });
  return longest;
}

void put_in_force_at_edge(Control& control, Reach reach, json::array& warnings) {
  if (reach == Reach::kThisHost) {
    warnings.emplace_back(
        "Redis is away, so this holds on this host alone; the others get it when Redis returns");
  }
  for (const std::string& warning : control.backend.sync_bans_to_edge())
    warnings.emplace_back(warning);
}

// A reason is stored, and shown on every host. Refusing it would hold up the ban.
std::string mask_secrets_of_keys(std::string text, const AccountCache& account_cache) {
  for (std::size_t from = 0;
       const auto found = account_cache.find_secret(std::string_view(text).substr(from));) {
    const auto start = static_cast<std::size_t>(found->text.data() - text.data());
    std::fill_n(text.data() + start, found->text.size(), '*');
    from = start + found->text.size();
  }
  return text;
}

}  // namespace

json::value list_bans(Control& control, const ControlCall& /*call*/) {
  const Instant now = system_now();
  auto bans = control.account_cache.bans(now);
  std::ranges::sort(bans, {}, &Ban::target);
  const AllowLists allow_lists(control.policy);
  json::array entries;
  for (const Ban& ban : bans) entries.push_back(ban_json(ban, allow_lists, now));
  return json::object{{"bans", std::move(entries)}};
}

json::value add_bans(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"target", "targets", "for", "reason", "force", "shorten"});
  const auto targets = ban_targets(fields);
  const Instant now = system_now();
  const Ban model{
      .reason = mask_secrets_of_keys(fields.text("reason").value_or(""), control.account_cache),
      .created_at = now,
      .expires_at = ban_expiry(fields, now)};
  if (!fields.flag("force")) {
    const bool has_edge = !control.policy.get()->edge.interfaces.empty();
    if (const auto danger = why_ban_is_dangerous(targets, control.backend.store_addresses(),
                                                 has_edge, call.by.address))
      throw HttpError(400, "needs_force",
                      *danger + R"(; add --force, or "force": true, if you mean it)");
  }
  std::vector<Ban> bans(targets.size(), model);
  for (std::size_t i = 0; i < bans.size(); ++i) bans[i].target = targets[i];

  json::array warnings = ban_warnings(control, targets);
  std::optional<Instant> expires_at = model.expires_at;
  const auto longer =
      fields.flag("shorten") ? std::nullopt : keep_longer_bans(bans, control.account_cache, now);
  if (longer) {
    const std::size_t others = targets.size() - bans.size() - 1;
    warnings.emplace_back(fmt::format(
        R"(the longer ban on {}{} stays; add --shorten, or "shorten": true, to replace it)",
        to_string(longer->target), others == 0 ? "" : fmt::format(" and {} more", others)));
    if (targets.size() == 1) expires_at = longer->expires_at;
  }
  if (!bans.empty()) {
    put_in_force_at_edge(control, control.account_store.put_bans(bans), warnings);
    const std::string reason = quote(mask_secret_words(model.reason));
    if (bans.size() == 1)
      call.log_change(
          fmt::format("banned target={} reason={}", to_string(bans.front().target), reason));
    else
      call.log_change(fmt::format("banned count={} reason={}", bans.size(), reason));
  }
  return {{"banned", targets.size()},
          {"expires_at", text_or_null(expires_at ? format_instant(*expires_at) : "")},
          {"warnings", std::move(warnings)}};
}

json::value remove_ban(Control& control, const ControlCall& call) {
  const Prefix target = ban_target(call.target);
  BanRemoval removal = control.account_store.remove_bans(target);
  // Release 0.1.0 stored a target as it was spelled.
  if (const Prefix spelled = nat64_form(target);
      spelled != target && !control.account_cache.bans_on(spelled, system_now()).empty())
    removal = control.account_store.remove_bans(spelled);
  const auto other = control.account_cache.ban_covering(target.base, system_now());
  const std::string still = other ? fmt::format("the ban on {} covers {}", to_string(other->target),
                                                to_string(target.base))
                                  : "";
  if (!removal.was_in_force) {
    throw HttpError::not_found(
        fmt::format("there is no ban on {}{}{}", to_string(target), other ? "; " : "", still));
  }
  json::array warnings;
  if (other) warnings.emplace_back(still);
  put_in_force_at_edge(control, removal.reach, warnings);
  call.log_change(fmt::format("unbanned target={}", to_string(target)));
  return {{"removed", to_string(target)}, {"warnings", warnings}};
}

}  // namespace headgate::control_routes
