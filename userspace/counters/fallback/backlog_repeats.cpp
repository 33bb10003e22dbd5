#include "counters/fallback/backlog_repeats.hpp"

#include "algorithms/algorithms.hpp"
#include "counters/memory/idempotency.hpp"

namespace headgate {

CounterKey BacklogRepeats::key_of(const ChargeRequest& request) const {
  return table_.key_of(request.charges.front().subject, table_.hash(request.idempotency_key).low);
}

void BacklogRepeats::note_admitted(const ChargeRequest& request, Instant at) {
  if (request.idempotency_key.empty() || request.dry_run) return;
  const CounterKey key = key_of(request);
  const Counter note{.state{.expires_at = at + kRepeatWindow}};
  table_.with_shard_of(
      key, [&](CounterTable& shard) { shard.put(key, note, 0, Durability::kVolatile, at); });
  last_expires_at_ = note.state.expires_at;
}

bool BacklogRepeats::contains(const ChargeRequest& request) const {
  if (request.idempotency_key.empty()) return false;
  const Instant now = table_.now();
  return now < last_expires_at_.load() && now < table_.load(key_of(request)).state.expires_at &&
         is_free_repeat({table_, std::vector<Charge>(), request.idempotency_key}, request);
}

}  // namespace headgate
