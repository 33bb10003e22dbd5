#pragma once

#include <memory>

#include "limits/directory.hpp"
#include "policy/policy.hpp"
#include "store/registry/managed_registry.hpp"
#include "store/sqlite/state_database.hpp"

namespace headgate {

// The registry in Redis when the policy names one, else in the database. On return the directory
// holds all that is known so far, and no thread is running.
std::unique_ptr<ManagedRegistry> open_registry(const StorePolicy& policy, StateDatabase& database,
                                               Directory& directory, const Clock& clock);

}  // namespace headgate
