#pragma once

#include <set>
#include <string>

#include "accounts/account_cache.hpp"
#include "base/input_error.hpp"
#include "config/policy.hpp"
#include "transport/sqlite/state_database.hpp"

// A key whose tier is gone gets the default one, which may be far more or far less than its own.
namespace headgate {

using TierNames = std::set<std::string, std::less<>>;

TierNames tier_names(const Policy& policy);

// Throws InputError if keys or tenants use a tier of `before` that `next` lacks. One that this host
// never had, as another host of the fleet may, gives a warning.
Warnings check_tiers_in_use(const AccountCache& account_cache, const TierNames& before,
                            const Policy& next);

// So that a restart is checked as a reload is.
TierNames tiers_of_last_run(StateDatabase& database);
void save_tiers_for_next_run(StateDatabase& database, const Policy& policy);

}  // namespace headgate
