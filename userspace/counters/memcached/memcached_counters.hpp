#pragma once

#include <memory>

#include "base/event_loop.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "counters/memcached/shared_state.hpp"

namespace headgate::memcached {

// One thread's connections. Each subject is one item, and so a partition of its own.
std::unique_ptr<RemoteCounters> connect(EventLoop& loop, SharedState& shared);

}  // namespace headgate::memcached
