#pragma once

#include <memory>

#include "limits/directory.hpp"
#include "policy/policy.hpp"
#include "store/registry/managed_registry.hpp"
#include "store/sqlite/state_database.hpp"

namespace headgate {

// Changes go through a log in Redis that every host follows. The database is this host's whole
// copy, from which it starts, works while Redis is away, and restores what Redis loses.
std::unique_ptr<ManagedRegistry> open_redis_registry(const StorePolicy& policy,
                                                     StateDatabase& database, Directory& directory,
                                                     const Clock& clock);

}  // namespace headgate
