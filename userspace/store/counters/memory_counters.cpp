#include "store/counters/memory_counters.hpp"

#include <sys/random.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "base/file_descriptor.hpp"
#include "limits/algorithms.hpp"
#include "limits/ticket_numbers.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxShards = 64;  // a set of them is one word
constexpr std::size_t kMinShardBytes = std::size_t{256} * 1024;
constexpr std::size_t kSweepsPerRound = 64;
// Counters of a longer period are saved. Losing a shorter one costs less than writing it.
constexpr Micros kLongestVolatilePeriod = std::chrono::minutes(1);

CounterKey key_of_counter(CounterKey subject, const Limit& limit) {
  subject.low += limit.counter_id * 0x9e37'79b9'7f4a'7c15;
  return subject;
}

// Repeat keys and notes of refusals are entries of the same tables. These keep their keys apart,
// in the same shard.
CounterKey key_of_repeat(CounterKey text) { return {~text.low, text.high ^ (1ULL << 63)}; }
CounterKey key_of_note(CounterKey counter) { return {~counter.low, counter.high ^ (1ULL << 62)}; }

Rank rank_of(const Limit& limit, std::int64_t in_use) {
  const std::int64_t capacity = capacity_of(limit);
  if (in_use >= capacity) return kFullRank;
  // Rank 0 is for entries whose loss frees nobody.
  return static_cast<Rank>(1 + in_use * (kFullRank - 1) / capacity);
}

Rank rank_of(const Charge& charge) {
  return rank_of(*charge.limit, capacity_of(*charge.limit) - charge.remaining);
}

void put_repeat_key(CounterTable& table, const CounterKey& key, Instant now) {
  table.put(key, {.tally{.expires_at = now + kRepeatWindow}}, 0, Durability::kVolatile, now);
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
      include(keys.emplace_back(key_of_counter(subject_hash, *item.limit)));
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
    : clock_(std::move(clock)), tickets_(budget.ticket_bytes) {
  if (getentropy(secret_.data(), secret_.size()) != 0) throw_errno("get random bytes");
  shards_.resize(std::bit_floor(
      std::clamp<std::size_t>(budget.counter_bytes / kMinShardBytes, 1, kMaxShards)));
  for (auto& shard : shards_)
    shard = std::make_unique<Shard>(budget.counter_bytes / shards_.size());
}

CounterKey MemoryCounters::hash(std::string_view text) const {
  const XXH128_hash_t digest =
      XXH3_128bits_withSecret(text.data(), text.size(), secret_.data(), secret_.size());
  return {digest.low64, digest.high64};
}

Durability MemoryCounters::durability_of(const Limit& limit) const {
  const bool durable = saving_ && limit.period.length > kLongestVolatilePeriod &&
                       limit.algorithm != Algorithm::kConcurrency;
  return durable ? Durability::kNew : Durability::kVolatile;
}

bool MemoryCounters::is_live(const CounterKey& key, Instant now) {
  const Tally* tally = table_of(key).find(key);
  return tally != nullptr && now < tally->expires_at;
}

void MemoryCounters::charge(Transaction& transaction) {
  Workspace work(*this, transaction.charges, transaction.repeat_key);
  const bool repeatable = !transaction.repeat_key.empty();
  transaction.repeated = repeatable && is_live(work.repeat_key, work.now);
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
  if (repeatable && transaction.admitted && !transaction.repeated)
    put_repeat_key(table_of(work.repeat_key), work.repeat_key, work.now);
}

bool MemoryCounters::claim_ticket(const Settlement& settlement) {
  const bool durable = std::ranges::any_of(settlement.adjustments, [this](const Adjustment& item) {
    return durability_of(*item.limit) != Durability::kVolatile;
  });
  const TicketKey ticket{settlement.charged_at, hash(ticket_id_of(settlement.ticket)).low};
  const std::lock_guard lock(tickets_mutex_);
  return tickets_.claim(ticket, settlement.ticket_expires_at, durable, now());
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
    Counter counter;
    table_of(key).load(key, counter);
    const std::int64_t in_use = apply_adjustment(adjustment, counter, work.now);
    if (counter.changed)
      table_of(key).put(key, counter, rank_of(*adjustment.limit, in_use),
                        durability_of(*adjustment.limit), work.now);
  }
}

void MemoryCounters::reset(Transaction& transaction) {
  const Workspace work(*this, transaction.charges, {});
  transaction.at = work.now;
  for (const CounterKey& key : work.keys) table_of(key).erase(key);
}

// A note's `used` is 1 after a refusal and 0 after a refund or reset. Replies reach the threads in
// any order, so the latter kind stays for a while to cancel refusals that Redis gave before it.
void MemoryCounters::learn(const Limit& limit, std::string_view subject, Counter& counter,
                           News news, bool owing, Instant at) {
  const std::int64_t in_use = Reading(limit, counter, at).in_use();
  const CounterKey key = key_of_counter(hash(subject), limit);
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  CounterTable& table = table_of(key);
  // Other hosts free slots all the time, so a refusal for want of one is not worth remembering.
  if (news != News::kCharged && limit.algorithm != Algorithm::kConcurrency) {
    const bool refused = news == News::kRefused;
    const Tally* note = table.find(key_of_note(key));
    if (refused && note != nullptr && note->used == 0 && note->at > at) return;
    const Tally next{.expires_at = at + kRefusalMemory, .at = at, .used = refused ? 1 : 0};
    table.put(key_of_note(key), {.tally = next}, 0, Durability::kVolatile, at);
  }
  if (owing) {
    Counter known;
    table.load(key, known);
    if (Reading(limit, known, at).in_use() > in_use) return;
  }
  table.put(key, counter, news == News::kRefused ? kRefusedRank : rank_of(limit, in_use),
            Durability::kVolatile, at);
}

void MemoryCounters::learn_repeat_key(std::string_view repeat_key, Instant at) {
  const CounterKey key = key_of_repeat(hash(repeat_key));
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  put_repeat_key(table_of(key), key, at);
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
  if (!transaction.repeat_key.empty() && is_live(work.repeat_key, work.now)) return false;
  apply_transaction(transaction, work.load(), work.now);
  return true;
}

std::int64_t MemoryCounters::in_use(const Limit& limit, std::string_view subject) {
  const CounterKey key = key_of_counter(hash(subject), limit);
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  Counter counter;
  table_of(key).load(key, counter);
  return Reading(limit, counter, now()).in_use();
}

void MemoryCounters::sweep() {
  for (const auto& shard : shards_) {
    const std::lock_guard lock(shard->mutex);
    shard->table.sweep(shard->table.size() / kSweepsPerRound + 16, now());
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
