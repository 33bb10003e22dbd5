#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "counters/health.hpp"
#include "counters/memory/retired_quotas.hpp"
#include "counters/memory/settled_tickets.hpp"
#include "counters/memory/sharded_table.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// Counters in this process: the memory store itself, or the last known values of a remote one. Any
// thread may call.
class MemoryCounters {
 public:
  struct Budget {
    std::size_t counter_bytes = 0;
    std::size_t ticket_bytes = 0;
  };

  MemoryCounters(Budget budget, Clock clock);

  // The caller first carries over what is retired, and sets the result's `degraded`, `unavailable`
  // and `ticket`.
  void charge(const ChargeRequest& request, ChargeResult& result) const;
  [[nodiscard]] SettlementResult::Outcome settle(const Settlement& settlement);
  void reset(const ChargeRequest& request) const;
  [[nodiscard]] std::int64_t in_use(const Limit& limit, std::string_view subject) const;

  // Forgets every counter.
  void clear();
  // Frees a part of what has expired.
  void sweep();
  // Adds its counts.
  void report(CountersHealth& health) const;
  [[nodiscard]] Instant now() const { return table.now(); }

  ShardedTable table;
  RetiredQuotas retired{table};
  SettledTickets tickets;

 private:
  Instant started_at_;
};

// One thread's view of them.
std::unique_ptr<CounterStore> make_memory_store(MemoryCounters& counters);

}  // namespace headgate
