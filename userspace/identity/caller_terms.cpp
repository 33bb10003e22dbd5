#include "identity/caller_terms.hpp"

namespace headgate {

void CallerTerms::load(const ApiKey* stored_key, std::string_view tenant_id,
                       const AccountCache& account_cache) {
  key.unpack(stored_key != nullptr ? std::string_view(stored_key->terms) : "");
  if (tenant_id.empty()) return tenant.clear();
  // Naming another tenant does not take a key out of its own tenant's suspension.
  bool own_is_suspended = false;
  if (stored_key != nullptr && stored_key->tenant != tenant_id) {
    account_cache.read_terms_of_tenant(stored_key->tenant, tenant);
    own_is_suspended = tenant.suspended;
  }
  account_cache.read_terms_of_tenant(tenant_id, tenant);
  tenant.suspended |= own_is_suspended;
}

// The tenant comes first, since a new key would not help.
Denial CallerTerms::denial(Instant now) const {
  if (tenant.suspended) return Denial::kTenantSuspended;
  if (key.suspended) return Denial::kKeySuspended;
  return key.is_expired(now) ? Denial::kKeyExpired : Denial::kNone;
}

}  // namespace headgate
