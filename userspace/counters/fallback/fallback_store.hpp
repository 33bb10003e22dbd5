#pragma once

#include <memory>

#include "base/event_loop.hpp"
#include "counters/fallback/fallback_state.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// One thread's counters in a remote store. While that is down it decides from the last known
// values, and keeps a backlog.
std::unique_ptr<CounterStore> make_fallback_store(EventLoop& loop, FallbackState& shared,
                                                  std::unique_ptr<RemoteCounters> remote);

}  // namespace headgate
