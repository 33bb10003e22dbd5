#pragma once

#include <cstdint>
#include <string_view>

#include "counters/memory/sharded_table.hpp"
#include "model/counter_store.hpp"

// The last known values of a remote store's counters, and which of them it has lately refused.
namespace headgate {

// How long a refusal is repeated without asking again.
inline constexpr Micros kOverLimitCacheTime = std::chrono::seconds(1);

// What the store did with a counter.
enum class CacheUpdate : std::uint8_t { kCharged, kRefused, kRelieved };

// Takes over a counter as it stood at that instant. While the subject `has_pending` charges, the
// store lacks some of its use, so a lower value is not taken.
void update_cache(const ShardedTable& cache, const Limit& limit, std::string_view subject,
                  Counter& counter, CacheUpdate update, bool has_pending, Instant at);

// Whether a value of the cache is the store's own, with nothing decided on this host since.
inline bool is_as_last_shown(const Counter& cached) {
  return cached.state.created_at == cached.state.at;
}

// Fills in the result and returns true if a counter that was lately refused still refuses.
bool find_refusal(const ShardedTable& cache, const ChargeRequest& request, ChargeResult& result);

}  // namespace headgate
