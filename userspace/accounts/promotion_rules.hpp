#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "accounts/account_cache.hpp"

// A promotion is earned in one tier, by a caller who may call. It ends when either changes.
namespace headgate {

// The promotions that end if the cache takes this change. A removed tenant is one with only its id.
std::vector<Promotion> promotions_ended_by(const KeyChange& key, const AccountCache& account_cache,
                                           Instant now);
std::vector<Promotion> promotions_ended_by(std::span<const Tenant> tenants,
                                           const AccountCache& account_cache, Instant now);

// No promotion of this subject may last longer. The epoch, if it is suspended.
Instant latest_end_of_promotion(std::string_view caller, const AccountCache& account_cache);

}  // namespace headgate
