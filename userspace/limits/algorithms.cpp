#include "limits/algorithms.hpp"

#include <algorithm>
#include <vector>

#include <boost/container/small_vector.hpp>

namespace headgate {
namespace {

bool can_refuse(const Limit& limit, const Transaction& transaction) {
  const bool fails_open = transaction.degraded && limit.on_failure == OnFailure::kAllow;
  return !limit.shadow && !fails_open;
}

void take_charges(Transaction& transaction, std::span<Counter* const> counters, Instant now) {
  boost::container::small_vector<Reading, 8> readings;
  transaction.at = transaction.charged_at = now;
  transaction.admitted = !transaction.unavailable;
  for (Charge& charge : transaction.charges) {
    const Reading& reading = readings.emplace_back(*charge.limit, *counters[readings.size()], now);
    weigh_charge(charge, reading, transaction);
    if (!charge.fits && can_refuse(*charge.limit, transaction)) transaction.admitted = false;
  }
  Reading* reading = readings.data();
  for (Charge& charge : transaction.charges) {
    // A limit of 0, which only reported use passes, has no rate at which to work anything off.
    if (transaction.admitted && !transaction.repeated && charge.fits && charge.amount > 0 &&
        charge.limit->count > 0) {
      if (charge.limit->algorithm == Algorithm::kLeakyBucket && !transaction.reported)
        charge.delay = reading->wait_until(0);
      charge.receipt = reading->take(amount_to_take(charge));
    }
    charge.remaining = std::max<std::int64_t>(reading->room(), 0);
    charge.reset_after = reading->wait_until(0);
    ++reading;
  }
}

}  // namespace

void weigh_charge(Charge& charge, const Reading& reading, const Transaction& transaction) {
  charge.fits = charge.satisfiable = true;
  charge.retry_after = charge.delay = {};
  charge.receipt = 0;
  if (transaction.repeated || transaction.reported) return;
  const std::int64_t needed = std::max<std::int64_t>(amount_to_take(charge), 1);
  const std::int64_t level = capacity_of(*charge.limit) - needed;
  if (level < 0) {
    charge.fits = charge.satisfiable = false;
    return;
  }
  charge.retry_after = reading.wait_until(level);
  if (has_max_delay(charge, transaction))
    charge.retry_after =
        std::max(charge.retry_after, reading.wait_until(0) - *transaction.max_delay);
  charge.fits = reading.in_use() <= level && charge.retry_after == Micros();
}

void apply_transaction(Transaction& transaction, std::span<Counter* const> counters, Instant now) {
  if (!transaction.dry_run) {
    take_charges(transaction, counters, now);
    return;
  }
  std::vector<Counter> copies;
  std::vector<Counter*> pointers;
  copies.reserve(counters.size());
  pointers.reserve(counters.size());
  for (const Counter* counter : counters) pointers.push_back(&copies.emplace_back(*counter));
  take_charges(transaction, pointers, now);
  for (Charge& charge : transaction.charges) charge.receipt = 0;
}

std::int64_t apply_adjustment(const Adjustment& adjustment, Counter& counter, Instant now) {
  const Limit& limit = *adjustment.limit;
  Reading reading(limit, counter, now);
  // A limit of 0 has no rate at which to work anything off.
  if (limit.count == 0) return reading.in_use();
  if (limit.algorithm == Algorithm::kConcurrency) {
    reading.give_back(adjustment.receipt, 1);
  } else if (adjustment.change < 0) {
    reading.give_back(adjustment.receipt, -adjustment.change);
  } else if (adjustment.change > 0) {
    reading.take(adjustment.change);
  }
  return reading.in_use();
}

}  // namespace headgate
