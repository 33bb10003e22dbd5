// The control routes for keys and tenants.

#include <fmt/format.h>
#include <openssl/rand.h>
#include <spdlog/spdlog.h>

#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "base/text.hpp"
#include "daemon/control.hpp"
#include "daemon/control_members.hpp"

namespace headgate::control_routes {
namespace {

template <std::size_t kBytes>
std::string random_token(std::string_view prefix) {
  std::array<unsigned char, kBytes> bytes{};
  if (RAND_bytes(bytes.data(), kBytes) != 1) throw std::runtime_error("cannot get random bytes");
  return fmt::format("{}{:02x}", prefix, fmt::join(bytes, ""));
}

std::string new_key_id() { return random_token<8>("k_"); }

// The tier as the policy spells it. Empty stays empty.
std::string known_tier(const Policy& policy, const std::string& name) {
  if (name.empty() || policy.tiers.contains(name)) return name;
  std::vector<std::string_view> all;
  std::vector<std::string_view> alike;
  for (const auto& [known, tier] : policy.tiers) {
    all.emplace_back(known);
    if (equal_ignoring_case(known, name)) alike.emplace_back(known);
  }
  if (alike.size() == 1) return std::string(alike.front());
  throw ControlError::invalid(
      fmt::format("unknown tier {}; the tiers are {}", quote(name), fmt::join(all, ", ")));
}

ApiKey described_key(const Members& members, std::string_view secret, const Policy& policy) {
  return {.id = members.text("id").value_or(""),
          .secret_hash = hash_secret(secret),
          .tier = known_tier(policy, members.text("tier").value_or("")),
          .tenant = members.text("tenant").value_or(""),
          .created_at = system_now()};
}

json::object key_json(const ApiKey& key) {
  return {{"id", key.id},
          {"tier", text_or_null(key.tier)},
          {"tenant", text_or_null(key.tenant)},
          {"created_at", format_instant(key.created_at)}};
}

ApiKey existing_key(const Control& control, const std::string& id) {
  if (auto key = control.directory.key_by_id(id)) return *key;
  throw ControlError::not_found("there is no key " + quote(id));
}

// The keys of one import. A key that is listed twice alike counts once.
class KeyBatch {
 public:
  KeyBatch(const Directory& directory, PolicyPtr policy)
      : directory_(directory), policy_(std::move(policy)) {}

  void add(const json::value& row) {
    const Members members(row, {"key", "id", "tier", "tenant"});
    ApiKey key = described_key(members, members.required_text("key"), *policy_);
    if (const auto earlier = by_secret_.find(key.secret_hash); earlier != by_secret_.end()) {
      const ApiKey& twin = keys_[earlier->second];
      const bool same_id = key.id.empty() || key.id == twin.id;
      const bool same_tenant = !members.has("tenant") || key.tenant == twin.tenant;
      if (same_id && same_tenant && key.tier == twin.tier) return;
      throw ControlError::invalid("this key is listed earlier with another id, tier or tenant");
    }
    // Importing a file again updates its keys and keeps their counters.
    if (const auto known = directory_.key_by_secret(key.secret_hash)) {
      if (!key.id.empty() && key.id != known->id)
        throw ControlError::invalid("this key already exists, with the id " + quote(known->id));
      key.id = known->id;
      key.created_at = known->created_at;
      if (!members.has("tenant")) key.tenant = known->tenant;
    }
    if (key.id.empty()) key.id = new_key_id();
    if (!ids_.insert(key.id).second)
      throw ControlError::invalid("the id " + quote(key.id) + " is listed earlier for another key");
    by_secret_.emplace(key.secret_hash, keys_.size());
    keys_.push_back(std::move(key));
  }

  [[nodiscard]] const std::vector<ApiKey>& keys() const { return keys_; }

 private:
  struct HashOfSecret {
    std::size_t operator()(const SecretHash& hash) const {
      return std::bit_cast<std::array<std::size_t, sizeof hash / sizeof(std::size_t)>>(hash)[0];
    }
  };

  const Directory& directory_;
  PolicyPtr policy_;
  std::vector<ApiKey> keys_;
  std::unordered_map<SecretHash, std::size_t, HashOfSecret> by_secret_;
  std::unordered_set<std::string> ids_;
};

}  // namespace

json::value list_keys(Control& control, const ControlCall& call) {
  constexpr std::size_t kKeysPerPage = 10'000;
  const json::value query = call.query;
  const auto keys =
      control.directory.keys(Members(query, {"after"}).text("after").value_or(""), kKeysPerPage);
  json::array page;
  for (const ApiKey& key : keys) page.push_back(key_json(key));
  return {{"keys", std::move(page)},
          {"next", text_or_null(keys.size() == kKeysPerPage ? keys.back().id : "")}};
}

json::value add_key(Control& control, const ControlCall& call) {
  const std::string secret = random_token<24>("hg_");
  ApiKey key =
      described_key(Members(call.body, {"id", "tier", "tenant"}), secret, *control.policy.get());
  if (key.id.empty()) key.id = new_key_id();
  control.registry.add_key(key);
  spdlog::info("key added id={} tier={}", quote(key.id), quote(key.tier));
  json::object answer = key_json(key);
  answer["secret"] = secret;
  return answer;
}

json::value import_keys(Control& control, const ControlCall& call) {
  const json::array& rows = Members(call.body, {"keys"}).list("keys");
  KeyBatch batch(control.directory, control.policy.get());
  for (std::size_t index = 0; index < rows.size(); ++index) {
    try {
      batch.add(rows[index]);
    } catch (ControlError& error) {
      error.index = index;
      throw;
    }
  }
  control.registry.put_keys(batch.keys());
  spdlog::info("keys imported count={}", batch.keys().size());
  return json::object{{"imported", batch.keys().size()}};
}

json::value show_key(Control& control, const ControlCall& call) {
  return key_json(existing_key(control, call.target));
}

json::value change_key(Control& control, const ControlCall& call) {
  const Members members(call.body, {"tier", "tenant"});
  if (!members.has("tier") && !members.has("tenant"))
    throw ControlError::invalid("give a tier, a tenant or both");
  ApiKey key = existing_key(control, call.target);
  if (const auto tier = members.text("tier")) key.tier = known_tier(*control.policy.get(), *tier);
  key.tenant = members.text("tenant").value_or(key.tenant);
  control.registry.put_keys({&key, 1});
  spdlog::info("key changed id={} tier={} tenant={}", quote(key.id), quote(key.tier),
               quote(key.tenant));
  return key_json(key);
}

json::value remove_key(Control& control, const ControlCall& call) {
  if (!control.registry.remove_key(call.target))
    throw ControlError::not_found("there is no key " + quote(call.target));
  spdlog::info("key removed id={}", quote(call.target));
  return json::object{{"removed", call.target}};
}

json::value list_tenants(Control& control, const ControlCall& /*call*/) {
  json::array tenants;
  for (const Tenant& tenant : control.directory.tenants())
    tenants.push_back({{"id", tenant.id}, {"tier", tenant.tier}});
  return json::object{{"tenants", std::move(tenants)}};
}

json::value set_tenant(Control& control, const ControlCall& call) {
  check_control_text("the tenant's id", call.target);
  const std::string tier = Members(call.body, {"tier"}).required_text("tier");
  const Tenant tenant{call.target, known_tier(*control.policy.get(), tier)};
  control.registry.put_tenant(tenant);
  spdlog::info("tenant set id={} tier={}", quote(tenant.id), quote(tenant.tier));
  return {{"id", tenant.id}, {"tier", tenant.tier}};
}

json::value remove_tenant(Control& control, const ControlCall& call) {
  if (!control.registry.remove_tenant(call.target))
    throw ControlError::not_found("there is no tenant " + quote(call.target));
  spdlog::info("tenant removed id={}", quote(call.target));
  return json::object{{"removed", call.target}};
}

}  // namespace headgate::control_routes
