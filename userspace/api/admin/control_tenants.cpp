// The control routes for tenants.

#include <fmt/format.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <boost/json/serialize.hpp>

#include "api/admin/account_fields.hpp"
#include "api/admin/control.hpp"
#include "api/admin/move_windows.hpp"
#include "api/admin/term_fields.hpp"
#include "base/text.hpp"

namespace headgate::control_routes {
namespace {

// A tenant need not be stored before its keys or requests name it, so this adds one that is not.
Tenant update_tenant(Control& control, const std::string& id,
                     const std::function<void(Tenant&)>& edit) {
  check_control_text("the tenant's id", id);
  refuse_secret_as_name(control.account_cache, "tenant's id", id);
  return control.account_store.update_tenant(id, edit);
}

void move_windows_of_tenant(Control& control, const std::string& id) {
  std::vector<std::string> subjects{"tenant:" + id};
  control.account_cache.visit_keys([&](const KeyChange& key) {
    if (key.tenant == id) subjects.push_back(fmt::format("key:{}", key.id));
  });
  move_windows(control.worker, subjects);
}

}  // namespace

json::value list_tenants(Control& control, const ControlCall& /*call*/) {
  json::array tenants;
  for (const Tenant& tenant : control.account_cache.tenants())
    tenants.push_back(tenant_json(tenant));
  return json::object{{"tenants", std::move(tenants)}};
}

json::value show_tenant(Control& control, const ControlCall& call) {
  if (const auto tenant = control.account_cache.tenant_by_id(call.target))
    return tenant_json(*tenant);
  throw no_such(control.account_cache, "tenant", call.target);
}

json::value set_tenant(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"tier", "suspended", "limits", "cycle_start", "timezone"});
  if (call.body.as_object().empty())
    throw HttpError::invalid("give a tier, a limit, a cycle's start or a time zone");
  const PolicyPtr policy = control.policy.get();
  bool terms_differ = false;
  const Tenant tenant = update_tenant(control, call.target, [&](Tenant& held) {
    if (const auto tier = fields.text("tier")) held.tier = known_tier(*policy, *tier);
    const std::string before = held.terms;
    apply_tenant_terms(fields, *policy, held);
    terms_differ = held.terms != before;
  });
  json::object answer = tenant_json(tenant);
  call.log_change(fmt::format(
      "tenant set id={} tier={} status={} cycle_start={} timezone={} limits={}", quote(tenant.id),
      quote(tenant.tier), text_of(answer.at("status")), quote(text_of(answer.at("cycle_start"))),
      quote(text_of(answer.at("timezone"))), json::serialize(answer.at("limits"))));
  if (terms_differ) move_windows_of_tenant(control, tenant.id);
  return answer;
}

json::value act_on_tenant(Control& control, const ControlCall& call) {
  std::string id = call.target;
  const bool suspends = take_verb(id, {"suspend", "resume"}) == "suspend";
  const JsonFields no_members(call.body, {});
  bool is_new = false;
  const Tenant tenant = update_tenant(control, id, [&](Tenant& held) {
    is_new = !control.account_cache.tier_of_tenant(id);
    if (is_new && !suspends) throw no_such(control.account_cache, "suspended tenant", id);
    held.terms = with_suspension(held.terms, suspends);
  });
  call.log_change(fmt::format("tenant {} id={}", suspends ? "suspended" : "resumed", quote(id)));
  json::object answer = tenant_json(tenant);
  // A mistyped id would leave the real tenant working.
  const auto is_its_key = [&](const KeyChange& key) { return key.tenant == id; };
  if (is_new && control.account_cache.keys("", 1, is_its_key).empty())
    answer["warnings"] =
        json::array(1, "this tenant was not stored, and has no keys; check its id");
  return answer;
}

json::value remove_tenant(Control& control, const ControlCall& call) {
  const std::optional<Tenant> held = control.account_cache.tenant_by_id(call.target);
  if (!control.account_store.remove_tenant(call.target))
    throw no_such(control.account_cache, "tenant", call.target);
  call.log_change(fmt::format("tenant removed id={}", quote(call.target)));
  if (held && !held->terms.empty()) move_windows_of_tenant(control, call.target);
  return json::object{{"removed", call.target}};
}

}  // namespace headgate::control_routes
