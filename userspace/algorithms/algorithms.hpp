#pragma once

#include <cstdint>
#include <span>

#include "algorithms/live_counter.hpp"
#include "model/counter_store.hpp"

// What a store does to counters that it has loaded and holds exclusively.
namespace headgate {

// How long an admitted request's idempotency key is honoured, and how often. HAProxy tries four
// times in all, within 12 seconds. Further ones are charged as new requests.
inline constexpr Micros kRepeatWindow = std::chrono::seconds(15);
inline constexpr std::int64_t kMaxRepeats = 3;

// A settled check is over, so its repeat is charged afresh. Further repeats are then of that one.
inline ChargeRequest successor_of(ChargeRequest request, const TicketNumber& settled) {
  request.idempotency_key += '+' + settled.id();
  return request;
}

// A request holds one slot whatever it costs.
inline std::int64_t amount_to_take(const Charge& charge) {
  return charge.limit->algorithm == Algorithm::kConcurrency && charge.amount > 0 ? 1
                                                                                 : charge.amount;
}

// Whether the request's `max_delay` can refuse this charge.
inline bool has_max_delay(const Charge& charge, const ChargeRequest& request) {
  return request.max_delay && charge.limit->algorithm == Algorithm::kLeakyBucket &&
         charge.amount > 0;
}

// Whether it fits, and if not, when it will.
ChargeStatus check_charge(const Charge& charge, const LiveCounter& live,
                          const ChargeRequest& request);

// Takes the charges, each from the counter at the same position, and fills in the result. The store
// sets `repeated`, `degraded` and `unavailable` first. A charge that was not taken has the receipt
// 0. When degraded, a limit with on_failure: allow is treated as a shadow limit.
void apply_charges(const ChargeRequest& request, std::span<Counter* const> counters, Instant now,
                   ChargeResult& result);

// For a concurrency limit any adjustment frees the slot.
inline bool is_refund(const Adjustment& adjustment) {
  return adjustment.change < 0 || adjustment.limit->algorithm == Algorithm::kConcurrency;
}

// Returns what is then in use.
std::int64_t apply_adjustment(const Adjustment& adjustment, Counter& counter, Instant now);

}  // namespace headgate
