#pragma once

#include <string_view>

#include "counters/quota_backup.hpp"
#include "counters/redis/redis_state.hpp"

// These wait for Redis on a connection of their own, and throw std::runtime_error if it is down.
namespace headgate {

void back_up_redis_quotas(RedisState& shared, QuotaBackupWriter& writer);
// Those of the backup that have names.
void restore_redis_quotas(RedisState& shared, std::string_view bytes);

}  // namespace headgate
