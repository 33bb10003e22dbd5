#include "algorithms/algorithms.hpp"

#include <algorithm>
#include <vector>

#include <boost/container/small_vector.hpp>

namespace headgate {
namespace {

bool can_refuse(const Limit& limit, const ChargeResult& result) {
  const bool fails_open = result.degraded && limit.on_failure == OnFailure::kAllow;
  return !limit.shadow && !fails_open;
}

void take_charges(const ChargeRequest& request, std::span<Counter* const> counters, Instant now,
                  ChargeResult& result) {
  boost::container::small_vector<LiveCounter, 8> lives;
  result.at = result.charged_at = now;
  result.admitted = !result.unavailable;
  for (const Charge& charge : request.charges) {
    const LiveCounter& live = lives.emplace_back(*charge.limit, *counters[lives.size()], now);
    result.statuses.push_back(result.repeated ? ChargeStatus()
                                              : check_charge(charge, live, request));
    if (!result.statuses.back().fits && can_refuse(*charge.limit, result)) result.admitted = false;
  }
  for (std::size_t index = 0; index < lives.size(); ++index) {
    const Charge& charge = request.charges[index];
    ChargeStatus& status = result.statuses[index];
    LiveCounter& live = lives[index];
    // A limit of 0, which only reported use passes, has no rate at which to work anything off.
    if (result.admitted && !result.repeated && status.fits && charge.amount > 0 &&
        charge.limit->count > 0) {
      if (charge.limit->algorithm == Algorithm::kLeakyBucket && !request.reported)
        status.delay = live.wait_until(0);
      status.receipt = live.take(amount_to_take(charge));
    }
    const std::int64_t room = live.room();
    status.remaining = std::max<std::int64_t>(room, 0);
    status.overdraft = status.remaining - room;
    status.reset_after = live.wait_until(0);
  }
}

}  // namespace

ChargeStatus check_charge(const Charge& charge, const LiveCounter& live,
                          const ChargeRequest& request) {
  if (request.reported) return {};
  const std::int64_t needed = std::max<std::int64_t>(amount_to_take(charge), 1);
  const std::int64_t level = capacity_of(*charge.limit) - needed;
  if (level < 0) return {.fits = false, .satisfiable = false};
  Micros wait = live.wait_until(level);
  if (has_max_delay(charge, request))
    wait = std::max(wait, live.wait_until(0) - *request.max_delay);
  return {.fits = live.in_use() <= level && wait == Micros(), .retry_after = wait};
}

void apply_charges(const ChargeRequest& request, std::span<Counter* const> counters, Instant now,
                   ChargeResult& result) {
  if (!request.dry_run && !result.repeated) return take_charges(request, counters, now, result);
  std::vector<Counter> copies;
  std::vector<Counter*> pointers;
  copies.reserve(counters.size());
  pointers.reserve(counters.size());
  for (const Counter* counter : counters) pointers.push_back(&copies.emplace_back(*counter));
  take_charges(request, pointers, now, result);
  for (ChargeStatus& status : result.statuses) status.receipt = 0;
}

std::int64_t apply_adjustment(const Adjustment& adjustment, Counter& counter, Instant now) {
  const Limit& limit = *adjustment.limit;
  LiveCounter live(limit, counter, now);
  // A limit of 0 has no rate at which to work anything off.
  if (limit.count == 0) return live.in_use();
  if (limit.algorithm == Algorithm::kConcurrency) {
    live.refund(adjustment.receipt, 1);
  } else if (adjustment.change < 0) {
    live.refund(adjustment.receipt, -adjustment.change);
  } else if (adjustment.change > 0) {
    live.take(adjustment.change);
  }
  return live.in_use();
}

}  // namespace headgate
