#include "store/counters/memory_counters.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "limits/algorithms.hpp"
#include "limits/ticket.hpp"
#include "limits/ticket_numbers.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxShards = 64;  // a set of them is one word
constexpr std::size_t kMinShardBytes = std::size_t{256} * 1024;
constexpr std::size_t kSweepsPerRound = 64;

Durability durability_of(const Limit& limit) {
  return is_quota(limit) ? Durability::kNew : Durability::kVolatile;
}

Rank rank_of(const Charge& charge) {
  return rank_of(*charge.limit, capacity_of(*charge.limit) - charge.remaining);
}

// The entry of a repeat key has the repeats so far in `used`, and the ticket's issuer in `carried`.
// Each lease is a receipt, with the ticket's serial for its amount.
Counter repeat_entry_of(const Transaction& transaction) {
  Counter entry{.tally{.expires_at = transaction.charged_at + kRepeatWindow,
                       .at = transaction.charged_at,
                       .carried = static_cast<std::int64_t>(transaction.ticket.issuer)}};
  if (!transaction.wants_ticket) return entry;
  entry.leases.reserve(transaction.charges.size());
  for (const Charge& charge : transaction.charges)
    entry.leases.push_back(
        {Instant(Micros(charge.receipt)), static_cast<std::int64_t>(transaction.ticket.serial)});
  return entry;
}

void copy_ticket_of_first(const Counter& entry, Transaction& repeat) {
  if (entry.leases.empty() || entry.leases.size() != repeat.charges.size()) return;
  repeat.charged_at = entry.tally.at;
  repeat.ticket = {static_cast<std::uint64_t>(entry.tally.carried),
                   static_cast<std::uint64_t>(entry.leases.front().amount)};
  for (std::size_t index = 0; index < entry.leases.size(); ++index)
    repeat.charges[index].receipt = entry.leases[index].ends_at.time_since_epoch().count();
}

bool allows_repeat(const Tally* entry, Instant now) {
  return entry != nullptr && now < entry->expires_at && entry->used < kMaxRepeats;
}

// One that has had all its repeats is not renewed, or every fourth would earn three more.
void note_repeat_key(CounterTable& table, const CounterKey& key, const Transaction& admitted) {
  Counter entry;
  table.load(key, entry);
  if (entry.tally.expires_at <= admitted.at) entry = repeat_entry_of(admitted);
  if (admitted.repeated) ++entry.tally.used;
  table.put(key, entry, 0, Durability::kVolatile, admitted.at);
}

}  // namespace

// The counters of one call, with their shards locked until it is destroyed.
class MemoryCounters::Workspace {
 public:
  template <typename Item>
  Workspace(MemoryCounters& owner, const std::vector<Item>& items, std::string_view repeat_text)
      : owner_(owner) {
    const std::string* subject = nullptr;
    CounterKey subject_hash;
    for (const Item& item : items) {
      if (subject == nullptr || *subject != item.subject) subject_hash = owner.hash(item.subject);
      subject = &item.subject;
      include(keys.emplace_back(key_of_counter(subject_hash, item.limit->counter_id)));
    }
    if (!repeat_text.empty()) include(repeat_key = key_of_repeat(owner.hash(repeat_text)));
    // Every thread locks in ascending order, so none waits for another in a circle.
    for (auto rest = shards_; rest != 0; rest &= rest - 1) mutex_of_lowest(rest).lock();
    for (const CounterKey& key : keys) owner.table_of(key).prefetch_chain(key);
    // Read under the locks, so that each counter sees time pass in order.
    now = owner.now();
  }
  ~Workspace() {
    for (auto rest = shards_; rest != 0; rest &= rest - 1) mutex_of_lowest(rest).unlock();
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  std::span<Counter* const> load() {
    for (const CounterKey& key : keys) owner_.table_of(key).prefetch_entry(key);
    counters_.resize(keys.size());
    for (Counter& counter : counters_) {
      const CounterKey& key = keys[pointers_.size()];
      owner_.table_of(key).load(key, counter);
      pointers_.push_back(&counter);
    }
    return {pointers_.data(), pointers_.size()};
  }

  boost::container::small_vector<CounterKey, 6> keys;
  CounterKey repeat_key;
  Instant now;

 private:
  void include(const CounterKey& key) { shards_ |= std::uint64_t{1} << owner_.shard_index(key); }
  std::mutex& mutex_of_lowest(std::uint64_t shards) {
    return owner_.shards_[std::countr_zero(shards)]->mutex;
  }

  MemoryCounters& owner_;
  std::uint64_t shards_ = 0;
  boost::container::small_vector<Counter, 6> counters_;
  boost::container::small_vector<Counter*, 6> pointers_;
};

MemoryCounters::MemoryCounters(Budget budget, Clock clock)
    : clock_(std::move(clock)), started_at_(now()), tickets_(budget.ticket_bytes) {
  shards_.resize(std::bit_floor(
      std::clamp<std::size_t>(budget.counter_bytes / kMinShardBytes, 1, kMaxShards)));
  for (auto& shard : shards_)
    shard = std::make_unique<Shard>(budget.counter_bytes / shards_.size());
}

void MemoryCounters::charge(Transaction& transaction) {
  Workspace work(*this, transaction.charges, transaction.repeat_key);
  const bool repeatable = !transaction.repeat_key.empty();
  CounterTable& repeats = table_of(work.repeat_key);
  transaction.repeated = repeatable && allows_repeat(repeats.find(work.repeat_key), work.now);
  const auto counters = work.load();
  apply_transaction(transaction, counters, work.now);
  if (transaction.dry_run) return;

  for (std::size_t index = 0; index < counters.size(); ++index) {
    const Charge& charge = transaction.charges[index];
    const CounterKey& key = work.keys[index];
    if (counters[index]->changed)
      table_of(key).put(key, *counters[index], rank_of(charge), durability_of(*charge.limit),
                        work.now);
    if (!charge.fits && charge.satisfiable) table_of(key).mark_refused(key);
  }
  if (transaction.repeated) {
    Counter entry;
    repeats.load(work.repeat_key, entry);
    copy_ticket_of_first(entry, transaction);
  }
  if (repeatable && transaction.admitted) note_repeat_key(repeats, work.repeat_key, transaction);
}

bool MemoryCounters::claim_ticket(const Settlement& settlement) {
  const std::lock_guard lock(tickets_mutex_);
  return !is_settled_by_hash(settlement.ticket) && tickets_.claim(settlement);
}

bool MemoryCounters::is_settled_by_hash(const TicketNumber& ticket) const {
  return !tickets_.hashed().empty() &&
         std::ranges::any_of(retired_secrets(), [&](const RetiredSecret& retired) {
           return tickets_.hashed().contains(hash_text(retired.secret, ticket_id_of(ticket)).low);
         });
}

// The counter no longer holds the charge if it has been reset since, or was lost in a restart.
bool MemoryCounters::forbids_refund(const Limit& limit, const CounterKey& key, Instant charged_at,
                                    Instant now) {
  if (!is_quota(limit) && charged_at < started_at_ && started_at_ <= now) return true;
  const Tally* reset = table_of(key).find(key_of_reset(key));
  return reset != nullptr && now < reset->expires_at && charged_at <= reset->at;
}

void MemoryCounters::settle(Settlement& settlement) {
  if (!claim_ticket(settlement)) {
    settlement.outcome = Settlement::Outcome::kAlreadySettled;
    return;
  }
  settlement.outcome = Settlement::Outcome::kApplied;
  Workspace work(*this, settlement.adjustments, {});
  for (std::size_t index = 0; index < work.keys.size(); ++index) {
    const Adjustment& adjustment = settlement.adjustments[index];
    const CounterKey& key = work.keys[index];
    if (gives_back(adjustment) &&
        forbids_refund(*adjustment.limit, key, settlement.charged_at, work.now))
      continue;
    Counter counter;
    table_of(key).load(key, counter);
    const std::int64_t in_use = apply_adjustment(adjustment, counter, work.now);
    if (counter.changed)
      table_of(key).put(key, counter, rank_of(*adjustment.limit, in_use),
                        durability_of(*adjustment.limit), work.now);
  }
}

void MemoryCounters::reset(Transaction& transaction) {
  Instant carried_until;
  for (const RetiredSecret& retired : retired_secrets())
    carried_until = std::max(carried_until, retired.until);
  const Workspace work(*this, transaction.charges, {});
  transaction.at = work.now;
  for (std::size_t index = 0; index < work.keys.size(); ++index) {
    const Limit& limit = *transaction.charges[index].limit;
    const CounterKey& key = work.keys[index];
    CounterTable& table = table_of(key);
    // The note outlives the tickets that could still give back, and the use of a former subject.
    Instant until = work.now + std::min(limit.period.length, kTicketLifetime);
    if (const Tally* tally = table.find(key))
      until = std::max(until, std::min(tally->expires_at, work.now + kTicketLifetime));
    if (is_quota(limit)) until = std::max(until, carried_until);
    table.erase(key);
    table.put(key_of_reset(key), {.tally{.expires_at = until, .at = work.now}},
              is_quota(limit) ? kFullRank : Rank{1}, durability_of(limit), work.now);
  }
}

// A note's `used` is 1 after a refusal and 0 after a refund or reset. Replies reach the threads in
// any order, so the latter kind stays for a while to cancel refusals that Redis gave before it.
void MemoryCounters::learn(const Limit& limit, std::string_view subject, Counter& counter,
                           News news, bool owing, Instant at) {
  const std::int64_t in_use = Reading(limit, counter, at).in_use();
  const CounterKey key = key_of_counter(hash(subject), limit.counter_id);
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  CounterTable& table = table_of(key);
  // Other hosts free slots all the time, so a refusal for want of one is not worth remembering.
  if (news != News::kCharged && limit.algorithm != Algorithm::kConcurrency) {
    const bool refused = news == News::kRefused;
    const Tally* note = table.find(key_of_note(key));
    const bool cancelled = refused && note != nullptr && note->used == 0 && note->at >= at;
    if (cancelled && note->at > at) return;
    const Tally next{.expires_at = at + kRefusalMemory, .at = at, .used = refused ? 1 : 0};
    if (!cancelled) table.put(key_of_note(key), {.tally = next}, 0, Durability::kVolatile, at);
  }
  if (owing) {
    Counter known;
    table.load(key, known);
    if (Reading(limit, known, at).in_use() > in_use) return;
  }
  table.put(key, counter, news == News::kRefused ? kRefusedRank : rank_of(limit, in_use),
            durability_of(limit), at);
}

void MemoryCounters::learn_repeat_key(const Transaction& transaction) {
  const CounterKey key = key_of_repeat(hash(transaction.repeat_key));
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  note_repeat_key(table_of(key), key, transaction);
}

bool MemoryCounters::is_settled(const TicketNumber& ticket) const {
  const std::lock_guard lock(tickets_mutex_);
  return tickets_.is_settled(ticket) || is_settled_by_hash(ticket);
}

void MemoryCounters::learn_ticket(const Settlement& settlement) { claim_ticket(settlement); }

bool MemoryCounters::recall_refusal(Transaction& transaction) {
  Workspace work(*this, transaction.charges, transaction.repeat_key);
  transaction.repeated = false;
  const auto still_refuses = [&](std::size_t index) {
    Charge& charge = transaction.charges[index];
    const CounterKey& key = work.keys[index];
    const Tally* note = table_of(key).find(key_of_note(key));
    if (note == nullptr || note->used == 0 || charge.limit->shadow ||
        std::chrono::abs(work.now - note->at) >= kRefusalMemory)
      return false;
    Counter counter;
    table_of(key).load(key, counter);
    weigh_charge(charge, Reading(*charge.limit, counter, work.now), transaction);
    return !charge.fits;
  };
  std::size_t index = 0;
  while (index < work.keys.size() && !still_refuses(index)) ++index;
  if (index == work.keys.size()) return false;
  if (!transaction.repeat_key.empty() &&
      allows_repeat(table_of(work.repeat_key).find(work.repeat_key), work.now))
    return false;
  apply_transaction(transaction, work.load(), work.now);
  return true;
}

std::int64_t MemoryCounters::in_use(const Limit& limit, std::string_view subject) {
  const CounterKey key = key_of_counter(hash(subject), limit.counter_id);
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  Counter counter;
  table_of(key).load(key, counter);
  return Reading(limit, counter, now()).in_use();
}

void MemoryCounters::visit_quotas(const CounterTable::Visitor& visit) const {
  for (const auto& shard : shards_) {
    const std::lock_guard lock(shard->mutex);
    shard->table.visit_durable(Durability::kNew, visit);
  }
}

void MemoryCounters::clear() {
  for (const auto& shard : shards_) {
    const std::lock_guard lock(shard->mutex);
    shard->table.clear();
  }
  const std::lock_guard lock(retired_mutex_);
  retired_.clear();
  has_retired_ = false;
}

void MemoryCounters::sweep() {
  for (const auto& shard : shards_) {
    const std::lock_guard lock(shard->mutex);
    shard->table.sweep(shard->table.size() / kSweepsPerRound + 16, now());
  }
  if (has_retired_secrets()) {
    const std::lock_guard lock(retired_mutex_);
    std::erase_if(retired_, [at = now()](const RetiredSecret& old) { return old.until <= at; });
    has_retired_ = !retired_.empty();
  }
  const std::lock_guard lock(tickets_mutex_);
  tickets_.sweep(now());
}

void MemoryCounters::report(CountersHealth& health) const {
  for (const auto& shard : shards_) {
    const std::lock_guard lock(shard->mutex);
    health.local_counters += shard->table.size();
    health.memory_bytes += shard->table.bytes();
    health.evictions += shard->table.evictions();
  }
  const std::lock_guard lock(tickets_mutex_);
  health.memory_bytes += tickets_.bytes();
}

}  // namespace headgate
