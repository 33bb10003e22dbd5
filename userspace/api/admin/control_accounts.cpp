// The control routes for keys and tenants.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <utility>

#include <boost/json/serialize.hpp>

#include "api/admin/account_fields.hpp"
#include "api/admin/control.hpp"
#include "api/admin/json_fields.hpp"
#include "api/admin/key_import.hpp"
#include "base/text.hpp"

namespace headgate::control_routes {
namespace {

json::object key_json(const ApiKey& key) {
  return {{"id", key.id},
          {"tier", text_or_null(key.tier)},
          {"tenant", text_or_null(key.tenant)},
          {"created_at", format_instant(key.created_at)}};
}

// Whoever has a leaked secret in hand needs its id.
HttpError no_such(const Control& control, std::string_view what, const std::string& id) {
  if (const auto key = control.account_cache.key_by_secret(hash_secret(id)))
    return HttpError::not_found(fmt::format(
        "there is no such {}: that is the secret of the key {}, not an id", what, quote(key->id)));
  return HttpError::not_found(fmt::format("there is no {} {}", what, quote_unless_secret(id)));
}

ApiKey existing_key(const Control& control, const std::string& id) {
  if (auto key = control.account_cache.key_by_id(id)) return *key;
  throw no_such(control, "key", id);
}

std::optional<std::string> name_in(const Control& control, const JsonFields& fields,
                                   std::string_view member) {
  std::optional<std::string> name = fields.text(member);
  refuse_secret_as_name(control.account_cache, member, name.value_or(""));
  return name;
}

}  // namespace

json::value list_keys(Control& control, const ControlCall& call) {
  constexpr std::size_t kKeysPerPage = 10'000;
  const json::value query = call.query;
  const auto keys = control.account_cache.keys(
      JsonFields(query, {"after"}).text("after").value_or(""), kKeysPerPage);
  json::array page;
  for (const ApiKey& key : keys) page.push_back(key_json(key));
  return {{"keys", std::move(page)},
          {"next", text_or_null(keys.size() == kKeysPerPage ? keys.back().id : "")}};
}

json::value add_key(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"id", "tier", "tenant"});
  const std::string secret = new_secret();
  ApiKey key{.id = name_in(control, fields, "id").value_or(""),
             .secret_hash = hash_secret(secret),
             .tier = known_tier(*control.policy.get(), fields.text("tier").value_or("")),
             .tenant = name_in(control, fields, "tenant").value_or(""),
             .created_at = system_now()};
  if (key.id.empty()) key.id = new_key_id();
  control.account_store.add_key(key);
  spdlog::info("key added id={} tier={}", quote(key.id), quote(key.tier));
  json::object answer = key_json(key);
  answer["secret"] = secret;
  return answer;
}

std::string import_keys(Control& control, const ControlCall& /*call*/, std::string& body) {
  KeyImport rows =
      read_key_import(std::exchange(body, {}), control.account_cache, *control.policy.get());
  const std::size_t imported = rows.changes.size() - rows.revoked;
  control.account_store.change({.keys = std::move(rows.changes)});
  spdlog::info("keys imported count={} revoked={}", imported, rows.revoked);
  return json::serialize(json::object{{"imported", imported}, {"revoked", rows.revoked}});
}

json::value show_key(Control& control, const ControlCall& call) {
  return key_json(existing_key(control, call.target));
}

json::value change_key(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"tier", "tenant"});
  if (!fields.has("tier") && !fields.has("tenant"))
    throw HttpError::invalid("give a tier, a tenant or both");
  ApiKey key = existing_key(control, call.target);
  if (const auto tier = fields.text("tier")) key.tier = known_tier(*control.policy.get(), *tier);
  key.tenant = name_in(control, fields, "tenant").value_or(key.tenant);
  control.account_store.put_keys({&key, 1});
  spdlog::info("key changed id={} tier={} tenant={}", quote(key.id), quote(key.tier),
               quote(key.tenant));
  return key_json(key);
}

json::value remove_key(Control& control, const ControlCall& call) {
  if (!control.account_store.remove_key(call.target)) throw no_such(control, "key", call.target);
  spdlog::info("key removed id={}", quote(call.target));
  return json::object{{"removed", call.target}};
}

json::value list_tenants(Control& control, const ControlCall& /*call*/) {
  json::array tenants;
  for (const Tenant& tenant : control.account_cache.tenants())
    tenants.push_back({{"id", tenant.id}, {"tier", tenant.tier}});
  return json::object{{"tenants", std::move(tenants)}};
}

json::value set_tenant(Control& control, const ControlCall& call) {
  check_control_text("the tenant's id", call.target);
  refuse_secret_as_name(control.account_cache, "tenant's id", call.target);
  const std::string tier = JsonFields(call.body, {"tier"}).required_text("tier");
  const Tenant tenant{call.target, known_tier(*control.policy.get(), tier)};
  control.account_store.put_tenant(tenant);
  spdlog::info("tenant set id={} tier={}", quote(tenant.id), quote(tenant.tier));
  return {{"id", tenant.id}, {"tier", tenant.tier}};
}

json::value remove_tenant(Control& control, const ControlCall& call) {
  if (!control.account_store.remove_tenant(call.target))
    throw no_such(control, "tenant", call.target);
  spdlog::info("tenant removed id={}", quote(call.target));
  return json::object{{"removed", call.target}};
}

}  // namespace headgate::control_routes
