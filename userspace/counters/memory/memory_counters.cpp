#include "counters/memory/memory_counters.hpp"

#include <algorithm>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "counters/memory/idempotency.hpp"

namespace headgate {
namespace {

constexpr std::size_t kSweepsPerRound = 64;

class MemoryStore final : public CounterStore {
 public:
  explicit MemoryStore(MemoryCounters& counters) : counters_(counters) {}

  void charge(const ChargeRequest& request, Charged done) override {
    ChargeResult result;
    if (!request.idempotency_key.empty()) result.ticket = numbers_.next();
    carry_over(request);
    counters_.charge(request, result);
    if (result.repeated && counters_.tickets.is_settled(result.ticket))
      return charge(successor_of(request, result.ticket), std::move(done));
    done(result);
  }
  void settle(const Settlement& settlement, Settled done) override {
    for (const Adjustment& item : settlement.adjustments)
      counters_.retired.carry_over(*item.limit, item.subject, {});
    done({counters_.settle(settlement)});
  }
  void reset(const ChargeRequest& request, Emptied done) override {
    carry_over(request);
    counters_.reset(request);
    done(true);
  }

 private:
  void carry_over(const ChargeRequest& request) {
    if (!counters_.retired.any()) return;
    for (const Charge& charge : request.charges)
      counters_.retired.carry_over(*charge.limit, charge.subject, charge.former_subject);
  }

  MemoryCounters& counters_;
  TicketNumber numbers_ = TicketNumber::of_new_issuer();
};

}  // namespace

std::unique_ptr<CounterStore> make_memory_store(MemoryCounters& counters) {
  return std::make_unique<MemoryStore>(counters);
}

MemoryCounters::MemoryCounters(Budget budget, Clock clock)
    : table(budget.counter_bytes, std::move(clock)),
      tickets(budget.ticket_bytes),
      started_at_(now()) {}

void MemoryCounters::charge(const ChargeRequest& request, ChargeResult& result) const {
  ShardedTable::Lock lock(table, request.charges, request.idempotency_key);
  result.repeated = is_free_repeat(lock, request);
  const auto counters = lock.load();
  apply_charges(request, counters, lock.now, result);
  if (request.dry_run) return;

  for (std::size_t index = 0; index < counters.size(); ++index) {
    const Limit& limit = *request.charges[index].limit;
    const ChargeStatus& status = result.statuses[index];
    const CounterKey& key = lock.keys[index];
    if (counters[index]->changed) {
      const Rank rank = rank_of(limit, capacity_of(limit) - status.remaining);
      lock.table_of(key).put(key, *counters[index], rank, durability_of(limit), lock.now);
    }
    if (!status.fits && status.satisfiable) lock.table_of(key).mark_refused(key);
  }
  if (result.repeated) copy_ticket_of_first(lock, result);
  note_idempotency_key(lock, request, result);
}

SettlementResult::Outcome MemoryCounters::settle(const Settlement& settlement) {
  if (!tickets.claim(settlement)) return SettlementResult::Outcome::kAlreadySettled;
  const ShardedTable::Lock lock(table, settlement.adjustments, {});
  const bool restarted_since = settlement.charged_at < started_at_ && started_at_ <= lock.now;
  for (std::size_t index = 0; index < lock.keys.size(); ++index) {
    const Adjustment& adjustment = settlement.adjustments[index];
    const Limit& limit = *adjustment.limit;
    const CounterKey& key = lock.keys[index];
    CounterTable& shard = lock.table_of(key);
    const CounterState* reset = shard.find(key_of_reset(key));
    const bool reset_since =
        reset != nullptr && lock.now < reset->expires_at && settlement.charged_at <= reset->at;
    // Then the counter no longer holds the charge.
    if (is_refund(adjustment) && (reset_since || (restarted_since && !is_quota(limit)))) continue;
    Counter counter;
    shard.load(key, counter);
    const std::int64_t in_use = apply_adjustment(adjustment, counter, lock.now);
    if (counter.changed)
      shard.put(key, counter, rank_of(limit, in_use), durability_of(limit), lock.now);
  }
  return SettlementResult::Outcome::kApplied;
}

void MemoryCounters::reset(const ChargeRequest& request) const {
  const Instant carried_until = retired.until();
  const ShardedTable::Lock lock(table, request.charges, {});
  for (std::size_t index = 0; index < lock.keys.size(); ++index) {
    const Limit& limit = *request.charges[index].limit;
    const CounterKey& key = lock.keys[index];
    CounterTable& shard = lock.table_of(key);
    // The note outlives the tickets that could still refund, and the use of a former subject.
    Instant until = lock.now + std::min(limit.period.length, kTicketLifetime);
    if (const CounterState* state = shard.find(key))
      until = std::max(until, std::min(state->expires_at, lock.now + kTicketLifetime));
    if (is_quota(limit)) until = std::max(until, carried_until);
    shard.erase(key);
    shard.put(key_of_reset(key), {.state{.expires_at = until, .at = lock.now}},
              is_quota(limit) ? kFullRank : Rank{1}, durability_of(limit), lock.now);
  }
}

std::int64_t MemoryCounters::in_use(const Limit& limit, std::string_view subject) const {
  Counter counter = table.load(table.key_of(subject, limit.counter_id));
  return LiveCounter(limit, counter, now()).in_use();
}

void MemoryCounters::clear() {
  table.for_each_shard([](CounterTable& shard) { shard.clear(); });
  retired.forget_ended_by(Instant::max());
}

void MemoryCounters::sweep() {
  table.for_each_shard(
      [this](CounterTable& shard) { shard.sweep(shard.size() / kSweepsPerRound + 16, now()); });
  retired.forget_ended_by(now());
  tickets.sweep(now());
}

void MemoryCounters::report(CountersHealth& health) const {
  table.for_each_shard([&health](const CounterTable& shard) {
    health.local_counters += shard.size();
    health.memory_bytes += shard.bytes();
    health.evictions += shard.evictions();
  });
  health.memory_bytes += tickets.bytes();
}

}  // namespace headgate
