#pragma once

#include "counters/carried_use.hpp"
#include "counters/memcached/item.hpp"

// Brings back the use that Memcached has evicted or lost, from the snapshots that the hosts keep.
// It is the twin of redis/write_back.lua, which says why each snapshot counts once.
namespace headgate::memcached {

// Snapshots up to `at`, which may live until `expires_at`, are out of date.
void supersede(Record& record, Instant at, Instant expires_at);

bool was_reset_since(const Record& record, Instant at);

// Returns whether the record lacked any of that use. Only use from a backup comes with no limit.
bool write_back(Record& record, const Limit* limit, const Counter& snapshot,
                CarriedUse::Origin origin, Instant as_of, Instant now);

}  // namespace headgate::memcached
