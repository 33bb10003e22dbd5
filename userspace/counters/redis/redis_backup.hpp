#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "counters/quota_backup.hpp"
#include "counters/redis/redis_state.hpp"

// These wait for Redis on a connection of their own, and throw std::runtime_error if it is down.
namespace headgate {

void back_up_redis_quotas(RedisState& shared, QuotaBackupWriter& writer);
// Those of the backup that have names. If none has, it shares them all as moved_quotas.hpp says.
void restore_redis_quotas(RedisState& shared, std::string_view bytes,
                          std::optional<Instant> unless_reset_since);
// Likewise those that this host has brought from its memory store.
void share_quotas_of_memory_store(RedisState& shared);

// Replaces the fleet's CounterNames, which are empty at first, with what `update` makes of them.
void update_counter_names(RedisState& shared,
                          const std::function<std::string(std::string_view)>& update);

}  // namespace headgate
