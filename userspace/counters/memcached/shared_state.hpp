#pragma once

#include <utility>

#include "counters/fallback/fallback_state.hpp"
#include "counters/memcached/keys.hpp"
#include "counters/memcached/shared_clock.hpp"
#include "counters/memcached/waiting_operations.hpp"
#include "transport/memcached/server_choice.hpp"

namespace headgate::memcached {

// What the connections of one process to Memcached share. Any thread may call.
struct SharedState {
  SharedState(const StorePolicy& policy, Clock host_clock, bool follows_servers_time)
      : clock(std::move(host_clock), policy.memcached.size(), follows_servers_time),
        keys(policy.prefix),
        servers(policy.memcached),
        fallback(policy, [this] { return clock.now(); }) {}

  SharedClock clock;
  Keys keys;
  ServerChoice servers;
  FallbackState fallback;
  WaitingOperations waiting;
};

}  // namespace headgate::memcached
