#pragma once

#include <memory>

#include "base/event_loop.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "counters/redis/redis_state.hpp"

namespace headgate {

// One thread's connection. Its partitions are the slots of a cluster, since a script reaches one.
std::unique_ptr<RemoteCounters> connect_to_redis(EventLoop& loop, RedisState& shared);

}  // namespace headgate
