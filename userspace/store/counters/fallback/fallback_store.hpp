#pragma once

#include <memory>

#include "base/event_loop.hpp"
#include "limits/counter_store.hpp"
#include "store/counters/fallback/fallback_state.hpp"
#include "store/counters/fallback/remote_counters.hpp"

namespace headgate {

// One thread's counters in a remote store. While that is down it decides from the last known
// values, and keeps a backlog.
std::unique_ptr<CounterStore> make_fallback_store(EventLoop& loop, FallbackState& shared,
                                                  std::unique_ptr<RemoteCounters> remote);

}  // namespace headgate
