#pragma once

#include <atomic>

#include "counters/memory/sharded_table.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// The requests with an idempotency key whose charges went into the backlog. The remote store never
// hears of their keys and would charge a repeat again, so this host answers it, even once the store
// is back. A request that is split by partition is noted part by part. Any thread may call.
class BacklogRepeats {
 public:
  explicit BacklogRepeats(const ShardedTable& table) : table_(table) {}

  void note_admitted(const ChargeRequest& request, Instant at);
  [[nodiscard]] bool contains(const ChargeRequest& request) const;

 private:
  [[nodiscard]] CounterKey key_of(const ChargeRequest& request) const;

  const ShardedTable& table_;
  std::atomic<Instant> last_expires_at_;  // spares the lookup while there is no outage
};

}  // namespace headgate
