#include "counters/fallback/over_limit_cache.hpp"

#include "algorithms/algorithms.hpp"
#include "counters/memory/idempotency.hpp"

namespace headgate {

// A note's `used` is 1 after a refusal and 0 after a refund or reset. Replies reach the threads in
// any order, so the latter kind stays for a while to cancel refusals that were given before it.
void update_cache(const ShardedTable& cache, const Limit& limit, std::string_view subject,
                  Counter& counter, CacheUpdate update, bool has_pending, Instant at) {
  const std::int64_t in_use = LiveCounter(limit, counter, at).in_use();
  const CounterKey key = cache.key_of(subject, limit.counter_id);
  counter.state.created_at = counter.state.at;  // for is_as_last_shown()
  const bool refused = update == CacheUpdate::kRefused;
  cache.with_shard_of(key, [&](CounterTable& table) {
    // Other hosts free slots all the time, so a refusal for want of one is not worth remembering.
    if (update != CacheUpdate::kCharged && limit.algorithm != Algorithm::kConcurrency) {
      const CounterState* note = table.find(key_of_refusal(key));
      const bool cancelled = refused && note != nullptr && note->used == 0 && note->at >= at;
      if (cancelled && note->at > at) return;
      const CounterState next{
          .expires_at = at + kOverLimitCacheTime, .at = at, .used = refused ? 1 : 0};
      if (!cancelled) table.put(key_of_refusal(key), {.state = next}, 0, Durability::kVolatile, at);
    }
    if (has_pending) {
      Counter known;
      table.load(key, known);
      if (LiveCounter(limit, known, at).in_use() > in_use) return;
    }
    table.put(key, counter, refused ? kRefusedRank : rank_of(limit, in_use), durability_of(limit),
              at);
  });
}

bool find_refusal(const ShardedTable& cache, const ChargeRequest& request, ChargeResult& result) {
  if (request.dry_run || request.reported) return false;
  ShardedTable::Lock lock(cache, request.charges, request.idempotency_key);
  // The counters' own entries serve update_cache(), once the store has answered.
  for (const CounterKey& key : lock.keys) lock.table_of(key).prefetch_chain(key_of_refusal(key));
  for (const CounterKey& key : lock.keys) {
    lock.table_of(key).prefetch_entry(key_of_refusal(key));
    lock.table_of(key).prefetch_entry(key);
  }
  const auto still_refuses = [&](const Charge& charge, const CounterKey& key) {
    const CounterState* note = lock.table_of(key).find(key_of_refusal(key));
    if (note == nullptr || note->used == 0 || charge.limit->shadow ||
        std::chrono::abs(lock.now - note->at) >= kOverLimitCacheTime)
      return false;
    Counter counter;
    lock.table_of(key).load(key, counter);
    const LiveCounter live(*charge.limit, counter, lock.now);
    // The remote store has to hear that a window has moved.
    return !counter.changed && !check_charge(charge, live, request).fits;
  };
  std::size_t index = 0;
  while (index < lock.keys.size() && !still_refuses(request.charges[index], lock.keys[index]))
    ++index;
  if (index == lock.keys.size() || is_free_repeat(lock, request)) return false;
  apply_charges(request, lock.load(), lock.now, result);
  return true;
}

}  // namespace headgate
