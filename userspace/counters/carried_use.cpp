#include "counters/carried_use.hpp"

namespace headgate {
namespace {

std::int64_t sum_of_live_leases(const Counter& counter, Instant now) {
  std::int64_t sum = 0;
  for (const Lease& lease : counter.leases) sum += lease.ends_at > now ? lease.amount : 0;
  return sum;
}

}  // namespace

bool exceeds(const Counter& snapshot, const Counter& counter, Instant now) {
  if (snapshot.state.expires_at <= now) return false;
  if (counter.state.expires_at <= now) return true;
  if (!snapshot.leases.empty() && !counter.leases.empty())
    return sum_of_live_leases(snapshot, now) > sum_of_live_leases(counter, now);
  // The fuller of two buckets ends later, and two values of one window end together.
  if (snapshot.state.expires_at != counter.state.expires_at)
    return snapshot.state.expires_at > counter.state.expires_at;
  return snapshot.state.used > counter.state.used;
}

}  // namespace headgate
