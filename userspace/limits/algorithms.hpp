#pragma once

#include <cstdint>
#include <span>

#include "limits/algorithm_reading.hpp"
#include "limits/counter_store.hpp"

// What a store does to counters that it has loaded and holds exclusively.
namespace headgate {

// How long an admitted transaction's repeat key is honoured, and how often. HAProxy tries four
// times in all, within 12 seconds. Further ones are charged as new requests.
inline constexpr Micros kRepeatWindow = std::chrono::seconds(15);
inline constexpr std::int64_t kMaxRepeats = 3;

// A request holds one slot whatever it costs.
inline std::int64_t amount_to_take(const Charge& charge) {
  return charge.limit->algorithm == Algorithm::kConcurrency && charge.amount > 0 ? 1
                                                                                 : charge.amount;
}

// Whether the transaction's `max_delay` can refuse this charge.
inline bool has_max_delay(const Charge& charge, const Transaction& transaction) {
  return transaction.max_delay && charge.limit->algorithm == Algorithm::kLeakyBucket &&
         charge.amount > 0;
}

// Sets `fits`, `satisfiable` and `retry_after`, and clears what taking the charge would set.
void weigh_charge(Charge& charge, const Reading& reading, const Transaction& transaction);

// Fills in the transaction and takes its charges, each from the counter at the same position.
// The store sets `repeated`, `degraded` and `unavailable` first. A charge that was not taken has
// the receipt 0. When degraded, a limit with on_failure: allow is treated as a shadow limit.
void apply_transaction(Transaction& transaction, std::span<Counter* const> counters, Instant now);

// For a concurrency limit any adjustment frees the slot.
inline bool gives_back(const Adjustment& adjustment) {
  return adjustment.change < 0 || adjustment.limit->algorithm == Algorithm::kConcurrency;
}

// Returns what is then in use.
std::int64_t apply_adjustment(const Adjustment& adjustment, Counter& counter, Instant now);

}  // namespace headgate
