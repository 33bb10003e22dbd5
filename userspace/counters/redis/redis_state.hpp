#pragma once

#include <atomic>
#include <utility>

#include "counters/fallback/fallback_state.hpp"
#include "counters/redis/redis_clock.hpp"
#include "counters/redis/redis_keys.hpp"

namespace headgate {

// What the connections of one process to Redis share. Any thread may call.
struct RedisState {
  RedisState(const StorePolicy& policy, Clock host_clock, bool uses_redis_time)
      : clock(std::move(host_clock), uses_redis_time),
        keys(policy),
        fallback(policy, [this] { return clock.now(); }) {}

  RedisClock clock;
  RedisKeys keys;
  FallbackState fallback;
  std::atomic<bool> has_poller = false;  // one thread polls for all
};

}  // namespace headgate
