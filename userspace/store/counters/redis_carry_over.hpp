#pragma once

#include <functional>
#include <string_view>

#include "limits/counter_store.hpp"
#include "store/counters/redis_shared.hpp"
#include "store/redis/client.hpp"

// Finds the use that a quota has elsewhere, and leaves it among the known quotas, from where the
// subject's next call takes it to Redis.
namespace headgate {

// From this host's memory store or a backup, and from a former subject there.
void carry_over_from_table(RedisShared& shared, const Limit& limit, std::string_view subject,
                           std::string_view former_subject);

// Once for each quota and host, for as long as the quota is in use.
[[nodiscard]] bool must_read_former_use(const RedisShared& shared, const Charge& charge);
// For each such charge, from Redis. Calls `done` by the deadline, whether Redis answers or not.
void read_former_use(RedisShared& shared, redis::Client& client, const Transaction& transaction,
                     Deadline deadline, std::function<void()> done);

}  // namespace headgate
