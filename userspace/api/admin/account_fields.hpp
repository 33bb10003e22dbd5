#pragma once

#include <string>
#include <string_view>

#include "accounts/account_cache.hpp"
#include "config/policy.hpp"

// The ids, secrets and tiers in requests about keys and tenants. Mistakes throw HttpError.
namespace headgate {

std::string new_key_id();
std::string new_secret();

// The tier as the policy spells it. Empty stays empty.
std::string known_tier(const Policy& policy, const std::string& name);

// Ids show in logs and listings, so a secret must never become one. `what` names the member.
void refuse_secret_as_name(const AccountCache& account_cache, std::string_view what,
                           std::string_view text);

}  // namespace headgate
