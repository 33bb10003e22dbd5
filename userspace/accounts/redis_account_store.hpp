#pragma once

#include <memory>

#include "accounts/account_cache.hpp"
#include "accounts/managed_account_store.hpp"
#include "config/policy.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// Changes go through a log in Redis that every host follows. The database is this host's whole
// copy, from which it starts, works while Redis is away, and restores what Redis loses.
std::unique_ptr<ManagedAccountStore> open_redis_account_store(const StorePolicy& policy,
                                                              StateDatabase& database,
                                                              AccountCache& account_cache,
                                                              const Clock& clock);

}  // namespace headgate
