#include "counters/memory/idempotency.hpp"

#include "algorithms/algorithms.hpp"

// An entry has the repeats so far in `used`, and the ticket's issuer in `carried`. Each lease is a
// receipt, with the ticket's serial for its amount.
namespace headgate {

bool is_free_repeat(const ShardedTable::Lock& lock, const ChargeRequest& request) {
  if (request.idempotency_key.empty()) return false;
  const CounterState* entry = lock.table_of(lock.idempotency_key).find(lock.idempotency_key);
  return entry != nullptr && lock.now < entry->expires_at && entry->used < kMaxRepeats;
}

void copy_ticket_of_first(const ShardedTable::Lock& lock, ChargeResult& repeat) {
  Counter entry;
  lock.table_of(lock.idempotency_key).load(lock.idempotency_key, entry);
  if (entry.leases.empty() || entry.leases.size() != repeat.statuses.size()) return;
  repeat.charged_at = entry.state.at;
  repeat.ticket = {static_cast<std::uint64_t>(entry.state.carried),
                   static_cast<std::uint64_t>(entry.leases.front().amount)};
  for (std::size_t index = 0; index < entry.leases.size(); ++index)
    repeat.statuses[index].receipt = entry.leases[index].ends_at.time_since_epoch().count();
}

void note_idempotency_key(const ShardedTable::Lock& lock, const ChargeRequest& request,
                          const ChargeResult& result) {
  if (request.idempotency_key.empty() || request.dry_run || !result.admitted) return;
  CounterTable& table = lock.table_of(lock.idempotency_key);
  Counter entry;
  table.load(lock.idempotency_key, entry);
  // One that has had all its repeats is not renewed, or every fourth would earn three more.
  if (entry.state.expires_at <= result.at) {
    entry = {.state{.expires_at = result.charged_at + kRepeatWindow,
                    .at = result.charged_at,
                    .carried = static_cast<std::int64_t>(result.ticket.issuer)}};
    entry.leases.resize(request.wants_ticket ? result.statuses.size() : 0);
    for (std::size_t index = 0; index < entry.leases.size(); ++index) {
      entry.leases[index] = {Instant(Micros(result.statuses[index].receipt)),
                             static_cast<std::int64_t>(result.ticket.serial)};
    }
  }
  if (result.repeated) ++entry.state.used;
  table.put(lock.idempotency_key, entry, 0, Durability::kVolatile, result.at);
}

}  // namespace headgate
