#include "store/counters/carried_use.hpp"

namespace headgate {
namespace {

std::int64_t sum_of_live_leases(const Counter& counter, Instant now) {
  std::int64_t sum = 0;
  for (const Lease& lease : counter.leases) sum += lease.ends_at > now ? lease.amount : 0;
  return sum;
}

}  // namespace

bool exceeds(const Counter& figure, const Counter& counter, Instant now) {
  if (figure.tally.expires_at <= now) return false;
  if (counter.tally.expires_at <= now) return true;
  if (!figure.leases.empty() && !counter.leases.empty())
    return sum_of_live_leases(figure, now) > sum_of_live_leases(counter, now);
  // The fuller of two buckets ends later, and two figures of one window end together.
  if (figure.tally.expires_at != counter.tally.expires_at)
    return figure.tally.expires_at > counter.tally.expires_at;
  return figure.tally.used > counter.tally.used;
}

}  // namespace headgate
