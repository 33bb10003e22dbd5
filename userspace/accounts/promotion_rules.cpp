#include "accounts/promotion_rules.hpp"

#include <fmt/format.h>

#include <map>
#include <optional>
#include <string>

#include <boost/algorithm/string/replace.hpp>

namespace headgate {
namespace {

// What is stored of the caller that a subject names.
struct PromotedCaller {
  std::optional<ApiKey> key;
  std::string tenant;

  PromotedCaller(std::string_view subject, const AccountCache& account_cache) {
    const std::string_view id = subject.substr(subject.find(':') + 1);
    if (subject.starts_with("key:")) {
      key = account_cache.key_by_id(id);
      if (key) tenant = key->tenant;
    } else if (subject.starts_with("tenant:")) {
      tenant = id;
    } else if (subject.starts_with("tenant-user:")) {
      tenant = id.substr(0, id.find('/'));
      boost::replace_all(tenant, "%2F", "/");
      boost::replace_all(tenant, "%25", "%");
    }
  }
};

Instant end_of_access(std::string_view key_terms, std::string_view tenant,
                      const AccountCache& account_cache) {
  const AccountTerms of_key(key_terms);
  AccountTerms of_tenant;
  account_cache.read_terms_of_tenant(tenant, of_tenant);
  if (of_key.suspended || of_tenant.suspended) return {};
  return of_key.expires_at.value_or(Instant::max());
}

}  // namespace

std::vector<Promotion> promotions_ended_by(const KeyChange& key, const AccountCache& account_cache,
                                           Instant now) {
  std::vector<Promotion> promotions =
      account_cache.promotions_of(fmt::format("key:{}", key.id), now);
  if (promotions.empty() || key.removed) return promotions;
  // The tier is the key's own, or else its tenant's.
  const auto held = account_cache.key_by_id(key.id);
  if (!held || held->tier != key.tier || (key.tier.empty() && held->tenant != key.tenant))
    return promotions;
  const Instant end = end_of_access(key.terms, key.tenant, account_cache);
  std::erase_if(promotions, [&](const Promotion& earned) { return earned.expires_at <= end; });
  return promotions;
}

std::vector<Promotion> promotions_ended_by(std::span<const Tenant> tenants,
                                           const AccountCache& account_cache, Instant now) {
  std::map<std::string_view, bool> is_suspended;  // of the tenants whose callers may lose theirs
  for (const Tenant& tenant : tenants) {
    const bool suspended = AccountTerms(tenant.terms).suspended;
    if (suspended || account_cache.tier_of_tenant(tenant.id).value_or("") != tenant.tier)
      is_suspended[tenant.id] = suspended;
  }
  if (is_suspended.empty()) return {};
  std::vector<Promotion> promotions = account_cache.promotions(now);
  std::erase_if(promotions, [&](const Promotion& promotion) {
    const PromotedCaller caller(promotion.caller, account_cache);
    const auto changed = is_suspended.find(caller.tenant);
    const bool has_own_tier = caller.key && !caller.key->tier.empty();
    return changed == is_suspended.end() || (has_own_tier && !changed->second);
  });
  return promotions;
}

Instant latest_end_of_promotion(std::string_view caller, const AccountCache& account_cache) {
  const PromotedCaller stored(caller, account_cache);
  return end_of_access(stored.key ? stored.key->terms : "", stored.tenant, account_cache);
}

}  // namespace headgate
