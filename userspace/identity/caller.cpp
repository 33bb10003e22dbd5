#include "identity/caller.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace headgate {
namespace {

void set_subject(std::string& subject, std::string_view kind, std::string_view id) {
  subject.clear();
  if (!id.empty()) subject.append(kind).append(id);
}

void set_tenant_user(std::string& subject, std::string_view tenant, std::string_view user) {
  subject.assign(kTenantUserKind).append(":");
  for (const char c : tenant) {
    if (c == '/' || c == '%') {
      subject += c == '/' ? "%2F" : "%25";
    } else {
      subject += c;
    }
  }
  subject.append("/").append(user);
}

// An application that sends a key's secret as an id would have it in logs, reports and Redis.
std::optional<FoundSecret> secret_sent_as_id(std::string_view id,
                                             const AccountCache& account_cache) {
  return id.size() < kShortestUsualSecretBytes ? std::nullopt : account_cache.find_secret(id);
}

const Tier* find_tier(const Policy& policy, std::string_view name) {
  const auto found = policy.tiers.find(name);
  return found == policy.tiers.end() ? nullptr : &found->second;
}

const Tier* requested_tier(const Policy& policy, std::string_view name) {
  if (name.empty()) return nullptr;
  if (const Tier* tier = find_tier(policy, name)) return tier;
  throw RequestError("tier",
                     fmt::format("tier {} is not in the configuration", quote_unless_secret(name)));
}

// A stored tier that the configuration no longer has is passed over.
const Tier* stored_tier(const ApiKey* key, std::string_view tenant, const Policy& policy,
                        const AccountCache& account_cache) {
  const Tier* tier = key != nullptr ? find_tier(policy, key->tier) : nullptr;
  if (tier == nullptr && !tenant.empty())
    tier = find_tier(policy, account_cache.tier_of_tenant(tenant).value_or(""));
  return tier != nullptr ? tier : find_tier(policy, policy.api.default_tier);
}

}  // namespace

std::optional<ClientAddress> client_of(const CheckRequest& request, const Policy& policy) {
  if (request.ip.empty()) return std::nullopt;
  const auto peer = parse_hop(request.ip);
  if (!peer)
    throw RequestError("ip",
                       fmt::format("ip {} is not an address", quote_unless_secret(request.ip)));
  return find_client(*peer, request.forwarded_for, policy.clients.proxies);
}

std::string client_subject(const std::optional<ClientAddress>& client, const Policy& policy) {
  if (!client) return {};
  return "ip:" + to_string(client_prefix(client->address, policy.clients.ipv6_prefix));
}

void Caller::identify(const CheckRequest& request, const ApiKey* offered, const Policy& policy,
                      const AccountCache& account_cache) {
  tier = requested_tier(policy, request.tier);
  client = client_of(request, policy);
  ip = client_subject(client, policy);

  std::optional<ApiKey> named;
  std::optional<FoundSecret> in_key_id;
  if (offered == nullptr && !request.key_id.empty()) {
    named = account_cache.key_by_id(request.key_id);
    if (!named) in_key_id = secret_sent_as_id(request.key_id, account_cache);
  }
  const auto in_user = secret_sent_as_id(request.user, account_cache);
  const std::string stand_in = in_user ? "key:" + in_user->key.id : "";
  const std::string_view user_id = in_user ? std::string_view(stand_in) : request.user;
  const ApiKey* known = named ? &*named : offered;
  if (in_key_id) known = &in_key_id->key;
  const auto in_tenant = secret_sent_as_id(request.tenant, account_cache);
  const std::string tenant_stand_in = in_tenant ? "key:" + in_tenant->key.id : "";
  std::string_view tenant_id = in_tenant ? std::string_view(tenant_stand_in) : request.tenant;
  if (tenant_id.empty() && known != nullptr) tenant_id = known->tenant;
  set_subject(key, "key:", known != nullptr ? std::string_view(known->id) : request.key_id);
  set_subject(user, "user:", user_id);
  former_user.clear();
  if (!user.empty() && !tenant_id.empty()) {
    former_user.swap(user);
    set_tenant_user(user, tenant_id, user_id);
  }
  set_subject(tenant, "tenant:", tenant_id);
  terms.load(known, tenant_id, account_cache);
  // A secret that is sent as the id must not outlast its rotation either.
  if (in_key_id)
    terms.key.expires_at = std::min(terms.key.expires_at.value_or(Instant::max()),
                                    end_of_secret(in_key_id->key, in_key_id->hash));
  target.clear();
  if (!request.target.empty()) target = subject_of_target(request.target);

  if (!key.empty()) {
    is = Per::kKey;
  } else if (!user.empty()) {
    is = Per::kUser;
  } else if (client) {
    is = Per::kIp;
  } else if (!request.api_key.empty() || !request.more_api_keys.empty()) {
    // An error here would reward a made-up key. All such requests are one anonymous caller.
    is = Per::kIp;
    ip = "ip:unknown";
  } else if (!tenant.empty()) {
    is = Per::kTenant;
  } else {
    throw RequestError("ip", "the request has no identity: api_key, key_id, user, tenant or ip");
  }

  anonymous = is == Per::kIp && (tier == nullptr || tier->name == "anonymous");
  if (anonymous) tier = find_tier(policy, "anonymous");
  if (tier == nullptr) tier = stored_tier(known, tenant_id, policy, account_cache);
}

const std::string& Caller::own_subject(Per per) const {
  switch (per == Per::kCaller ? is : per) {
    case Per::kKey:
      return key;
    case Per::kUser:
      return user;
    case Per::kTenant:
      return tenant;
    case Per::kTarget:
    case Per::kTotal:
      return target;
    default:
      return ip;
  }
}

std::string subject_of_target(std::string_view target) { return "target:" + short_digest(target); }

std::string short_digest(std::string_view text) {
  const SecretHash digest = hash_secret(text);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + 16, ""));
}

}  // namespace headgate
