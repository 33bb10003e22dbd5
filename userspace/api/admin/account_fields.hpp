#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "accounts/account_cache.hpp"
#include "config/policy.hpp"
#include "transport/http/http.hpp"

// The ids, secrets and tiers in requests about keys and tenants. Mistakes throw HttpError.
namespace headgate {

std::string new_key_id();
std::string new_secret();

// A SHA-256 in hexadecimal, also as databases print it. Throws InputError with no place.
SecretHash parse_secret_hash(std::string_view text);

// The tier as the policy spells it. Empty stays empty.
std::string known_tier(const Policy& policy, const std::string& name);

// Ids show in logs and listings, so a secret must never become one. `what` names the member.
void refuse_secret_as_name(const AccountCache& account_cache, std::string_view what,
                           std::string_view text);

// 404 for a key or a tenant.
HttpError no_such(const AccountCache& account_cache, std::string_view what, const std::string& id);

// Splits "ID/VERB" and returns the verb, which must be one of these. An id may hold slashes too.
std::string_view take_verb(std::string& target, std::initializer_list<std::string_view> verbs);

}  // namespace headgate
