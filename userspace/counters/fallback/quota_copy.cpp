#include "counters/fallback/quota_copy.hpp"

#include <utility>

namespace headgate {
namespace {

void update_if_older(const ShardedTable& cache, const CounterKey& key, Counter quota) {
  quota.state.created_at = quota.state.at;  // for is_as_last_shown()
  cache.with_shard_of(key, [&, now = cache.now()](CounterTable& table) {
    const CounterState* held = table.find(key);
    if (held != nullptr ? held->at < quota.state.at : !table.is_nearly_full())
      table.put(key, quota, table.rank(key), Durability::kNew, now);
  });
}

}  // namespace

void copy_quotas_to_host(FallbackState& fallback, std::string_view subject,
                         const StoredSubject& records) {
  if (fallback.backlog.has_pending(subject)) return;
  const ShardedTable& table = fallback.local.table;
  const Instant now = table.now();
  // Each may be a history, whose `created_at` is its quota's last reset.
  for (const StoredCounter& record : records) {
    fallback.local.retired.note_reset(record.id - history_id(0), subject,
                                      record.counter.state.created_at);
  }
  for (StoredCounter& quota : emptied_quotas_in(records, now))
    update_if_older(table, table.key_of(subject, quota.id), std::move(quota.counter));
  for (StoredCounter& quota : quotas_in(records, subject, now))
    update_if_older(table, table.key_of(subject, quota.id), std::move(quota.counter));
}

}  // namespace headgate
