// The control routes for keys.

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <boost/json/serialize.hpp>

#include "api/admin/account_fields.hpp"
#include "api/admin/control.hpp"
#include "api/admin/key_import.hpp"
#include "api/admin/move_windows.hpp"
#include "api/admin/term_fields.hpp"
#include "base/text.hpp"
#include "limiter/custom_limits.hpp"
#include "limiter/usage_query.hpp"

namespace headgate::control_routes {
namespace {

std::string tier_in_force(const KeyChange& key, const AccountCache& account_cache,
                          const Policy& policy) {
  if (!key.tier.empty()) return std::string(key.tier);
  const std::string of_tenant = account_cache.tier_of_tenant(key.tenant).value_or("");
  return of_tenant.empty() ? policy.api.default_tier : of_tenant;
}

// With their last uses.
json::array describe_keys(Control& control, std::span<const ApiKey> keys, json::array& warnings) {
  LastUses uses;
  for (const ApiKey& key : keys) uses.try_emplace(uses.end(), key.id);
  if (!control.key_use.read(uses))
    warnings.emplace_back("Redis is away, so the last uses are those on this host");
  const Instant now = system_now();
  json::array described;
  for (const ApiKey& key : keys) {
    const std::chrono::sys_seconds used_at = uses.at(key.id);
    json::object entry = key_json(key, now);
    // One is rounded down to the second and the other up.
    const Instant shown_at = std::max<Instant>(used_at, key.created_at);
    entry["last_used_at"] =
        text_or_null(used_at == std::chrono::sys_seconds() ? "" : format_instant(shown_at));
    described.push_back(std::move(entry));
  }
  return described;
}

json::object describe_key(Control& control, const ApiKey& key, json::array warnings = {}) {
  json::object entry = describe_keys(control, {&key, 1}, warnings).front().as_object();
  if (!warnings.empty()) entry["warnings"] = std::move(warnings);
  return entry;
}

void apply_key_members(const Control& control, const JsonFields& fields, ApiKey& key) {
  const PolicyPtr policy = control.policy.get();
  if (const auto tier = fields.text("tier")) key.tier = known_tier(*policy, *tier);
  if (const auto tenant = fields.text("tenant")) {
    refuse_secret_as_name(control.account_cache, "tenant", *tenant);
    key.tenant = *tenant;
  }
  apply_key_terms(fields, *policy, system_now(), key);
}

// What the operator may not have meant.
json::array key_warnings(const Control& control, const ApiKey& key) {
  const AccountTerms terms(key.terms);
  json::array warnings;
  if (terms.is_expired(system_now())) warnings.emplace_back("the key has expired");
  AccountTerms of_tenant;
  control.account_cache.read_terms_of_tenant(key.tenant, of_tenant);
  if (of_tenant.suspended) warnings.emplace_back("the key's tenant is suspended");
  const PolicyPtr policy = control.policy.get();
  const auto tier =
      policy->tiers.find(tier_in_force(KeyChange::put(key), control.account_cache, *policy));
  for (const LimitOverride& custom : terms.limits) {
    if (tier != policy->tiers.end() && !meets_limit(tier->second, custom.name, *policy))
      warnings.emplace_back(
          fmt::format("the override of {} has no effect in the tier {}", custom.name, tier->first));
    const auto is_the_tenants = [&](const Limit* limit) {
      return limit->name == custom.name && limit->per == Per::kTenant;
    };
    if (!key.tenant.empty() && std::ranges::any_of(limits_of_policy(*policy), is_the_tenants))
      warnings.emplace_back(fmt::format(
          "{} counts the whole tenant's use, also against this key's override; see `tenant set`",
          custom.name));
  }
  return warnings;
}

ApiKey update_key(Control& control, const std::string& id,
                  const std::function<void(ApiKey&)>& edit) {
  if (auto key = control.account_store.update_key(id, edit)) return *std::move(key);
  throw no_such(control.account_cache, "key", id);
}

void log_key(const ControlCall& call, std::string_view event, const ApiKey& key) {
  const json::object state = key_json(key, system_now());
  call.log_change(fmt::format("key {} id={} tier={} tenant={} status={} expires={} limits={}",
                              event, quote(key.id), quote(key.tier), quote(key.tenant),
                              text_of(state.at("status")), quote(text_of(state.at("expires_at"))),
                              json::serialize(state.at("limits"))));
}

json::value rotate_key(Control& control, const ControlCall& call, const std::string& id) {
  const Micros overlap = read_overlap(JsonFields(call.body, {"overlap"}));
  const std::string secret = new_secret();
  const ApiKey key = update_key(control, id, [&](ApiKey& held) {
    const Instant now = system_now();
    try {
      // No overlap must hold also on a host whose clock is behind.
      rotate_secret(held, hash_secret(secret), overlap == Micros() ? Instant() : now + overlap,
                    now);
    } catch (const InputError& error) {
      throw KeyConflict(fmt::format("{}; {}", error.message(), error.hint()));
    }
  });
  call.log_change(
      fmt::format("key rotated id={} overlap={}", quote(id), quote(format_span(overlap))));
  json::object answer = describe_key(control, key, key_warnings(control, key));
  answer["secret"] = secret;
  return answer;
}

}  // namespace

json::value list_keys(Control& control, const ControlCall& call) {
  constexpr std::size_t kKeysPerPage = 10'000;
  const json::value query = call.query;
  const JsonFields fields(query, {"after", "tenant", "tier"});
  const PolicyPtr policy = control.policy.get();
  const std::optional<std::string> tenant = fields.text("tenant");
  const std::string tier = known_tier(*policy, fields.text("tier").value_or(""));
  const auto keys = control.account_cache.keys(
      fields.text("after").value_or(""), kKeysPerPage, [&](const KeyChange& key) {
        return (!tenant || key.tenant == *tenant) &&
               (tier.empty() || tier_in_force(key, control.account_cache, *policy) == tier);
      });
  json::array warnings;
  json::object page{{"keys", describe_keys(control, keys, warnings)},
                    {"next", text_or_null(keys.size() == kKeysPerPage ? keys.back().id : "")}};
  if (!warnings.empty()) page["warnings"] = std::move(warnings);
  return page;
}

json::value add_key(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"id", "tier", "tenant", "expires", "suspended", "limits"});
  const std::string secret = new_secret();
  ApiKey key{.id = fields.text("id").value_or(""),
             .secret_hash = hash_secret(secret),
             .created_at = system_now()};
  refuse_secret_as_name(control.account_cache, "id", key.id);
  if (key.id.empty()) key.id = new_key_id();
  apply_key_members(control, fields, key);
  control.account_store.add_key(key);
  log_key(call, "added", key);
  json::object answer = key_json(key, system_now());
  answer["last_used_at"] = nullptr;
  if (json::array warnings = key_warnings(control, key); !warnings.empty())
    answer["warnings"] = std::move(warnings);
  answer["secret"] = secret;
  return answer;
}

std::string import_keys(Control& control, const ControlCall& call, std::string& body) {
  KeyTable before = control.account_cache.key_snapshot();
  KeyImport rows = read_key_import(std::exchange(body, {}), before, *control.policy.get());
  const std::size_t imported = rows.changes.size() - rows.revoked.size();
  control.account_store.change({.keys = std::move(rows.changes), .based_on = std::move(before)});
  for (const std::string& id : rows.revoked) control.key_use.forget(id);
  call.log_change(fmt::format("keys imported count={} revoked={}", imported, rows.revoked.size()));
  json::object answer{{"imported", imported}, {"revoked", rows.revoked.size()}};
  if (rows.unmatched != 0) {
    answer["warnings"] =
        json::array(1, json::value(fmt::format(
                           "revoked rows that match no key in use, and removed nothing: {}; to "
                           "remove a key whose secret has changed, give only its id",
                           rows.unmatched)));
  }
  return json::serialize(answer);
}

json::value show_key(Control& control, const ControlCall& call) {
  if (const auto key = control.account_cache.key_by_id(call.target))
    return describe_key(control, *key);
  throw no_such(control.account_cache, "key", call.target);
}

json::value change_key(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"tier", "tenant", "expires", "suspended", "limits"});
  if (call.body.as_object().empty())
    throw HttpError::invalid("give a tier, a tenant, an expiry or a limit");
  const ApiKey key = update_key(control, call.target,
                                [&](ApiKey& held) { apply_key_members(control, fields, held); });
  log_key(call, "changed", key);
  // A key with no tenant may follow the cycle of one that only its requests name.
  if (fields.has("tenant") || (fields.has("limits") && !key.tenant.empty()))
    move_windows(control.worker, std::vector{"key:" + key.id});
  return describe_key(control, key, key_warnings(control, key));
}

json::value act_on_key(Control& control, const ControlCall& call) {
  std::string id = call.target;
  const std::string_view verb = take_verb(id, {"rotate", "suspend", "resume"});
  if (verb == "rotate") return rotate_key(control, call, id);
  const JsonFields no_members(call.body, {});
  const ApiKey key = update_key(control, id, [&](ApiKey& held) {
    held.terms = with_suspension(held.terms, verb == "suspend");
  });
  call.log_change(
      fmt::format("key {} id={}", verb == "suspend" ? "suspended" : "resumed", quote(id)));
  return describe_key(control, key, key_warnings(control, key));
}

json::value remove_key(Control& control, const ControlCall& call) {
  if (!control.account_store.remove_key(call.target))
    throw no_such(control.account_cache, "key", call.target);
  control.key_use.forget(call.target);
  call.log_change(fmt::format("key removed id={}", quote(call.target)));
  return json::object{{"removed", call.target}};
}

}  // namespace headgate::control_routes
