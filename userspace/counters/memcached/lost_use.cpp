#include "counters/memcached/lost_use.hpp"

#include <algorithm>

namespace headgate::memcached {
namespace {

std::int64_t use_in(const Limit& limit, Counter copy, Instant now) {
  return LiveCounter(limit, copy, now).in_use();
}

void replace_use(Counter& counter, const Counter& snapshot, Instant now) {
  const Instant created_at = counter.state.expires_at > now ? counter.state.created_at : now;
  counter = snapshot;
  counter.state.created_at = created_at;
  if (!snapshot.state.has_use()) counter.state.expires_at = {};
  counter.changed = true;
}

// The counter was started after the snapshot, so its use comes on top.
void add_lost_use(Record& record, const Limit& limit, const Counter& snapshot, bool may_lower,
                  Instant now) {
  const CounterState& history = record.history.state;
  Counter& counter = record.counter;
  if (may_lower && counter.state.at == history.at && counter.state.used == history.used)
    return replace_use(counter, snapshot, now);
  const std::int64_t lost = use_in(limit, snapshot, now) - use_in(limit, record.history, now);
  LiveCounter live(limit, counter, now);
  if (lost > 0) {
    live.take(lost);
  } else if (lost < 0 && may_lower && limit.algorithm != Algorithm::kSlidingLog) {
    live.refund(live.take(0), -lost);
  }
}

}  // namespace

void supersede(Record& record, Instant at, Instant expires_at) {
  const CounterState earlier = record.history.state;
  record.history = {.state{.expires_at = std::max(earlier.expires_at, expires_at),
                           .at = std::max(earlier.at, at),
                           .created_at = earlier.created_at},
                    .changed = true};
}

bool was_reset_since(const Record& record, Instant at) {
  const Instant reset_at = record.history.state.created_at;
  return reset_at != Instant() && reset_at >= at;
}

bool write_back(Record& record, const Limit* limit, const Counter& snapshot,
                CarriedUse::Origin origin, Instant as_of, Instant now) {
  using enum CarriedUse::Origin;
  const CounterState held = record.counter.state;
  const CounterState history = record.history.state;
  const Instant at = snapshot.state.at;
  const bool is_live = held.expires_at > now;
  const bool is_news = at > history.at;
  const bool from_store = origin == kRedis;
  const bool accounted_for = from_store && is_live && held.created_at <= at && at <= held.at;
  const bool is_outdated = !is_news && origin != kMemoryStore && origin != kBackup;
  // A host whose clock is ahead may have begun the next window already.
  const bool has_ended = snapshot.state.expires_at <= (is_live ? std::max(now, held.at) : now);
  if (has_ended || accounted_for || is_outdated || was_reset_since(record, as_of)) return false;

  if (origin != kBackup && is_news && is_live && at < held.created_at && limit->count > 0) {
    add_lost_use(record, *limit, snapshot, from_store, now);
  } else if (exceeds(snapshot, record.counter, now)) {
    replace_use(record.counter, snapshot, now);
  } else {
    return false;
  }
  if (is_news) {
    record.history = snapshot;
    record.history.state.expires_at = std::max(history.expires_at, snapshot.state.expires_at);
    // An empty one has the last reset.
    record.history.state.created_at = std::max(
        history.created_at, snapshot.state.has_use() ? Instant() : snapshot.state.created_at);
    record.history.changed = true;
  }
  return true;
}

}  // namespace headgate::memcached
