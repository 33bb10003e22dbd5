#pragma once

#include <memory>

#include "accounts/account_cache.hpp"
#include "accounts/managed_account_store.hpp"
#include "config/policy.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// The account store in Redis when the policy names one, else in the database. On return the account
// cache holds all that is known so far, and no thread is running.
std::unique_ptr<ManagedAccountStore> open_account_store(const StorePolicy& policy,
                                                        StateDatabase& database,
                                                        AccountCache& account_cache,
                                                        const Clock& clock);

}  // namespace headgate
