#include "counters/memory/counter_table.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace headgate {
namespace {

// With the allocator's own overhead.
constexpr std::size_t kBytesPerEntry = 66;
constexpr std::size_t kBytesPerLeaseList = 96;

std::size_t bytes_of_leases(const std::vector<Lease>& leases) {
  return kBytesPerLeaseList + leases.capacity() * sizeof(Lease);
}

// How many entries to look at before settling for a victim of this rank. The more an eviction
// would give away, the longer the search for a better one.
std::size_t search_length_for(Rank rank) {
  if (rank < kFullRank) return 16;
  return rank == kFullRank ? 128 : 2048;
}

}  // namespace

Rank rank_of(const Limit& limit, std::int64_t in_use) {
  const std::int64_t capacity = capacity_of(limit);
  if (in_use >= capacity) return kFullRank;
  // Rank 0 is for entries whose loss frees nobody.
  return static_cast<Rank>(1 + in_use * (kFullRank - 1) / capacity);
}

CounterTable::CounterTable(std::size_t max_bytes) : max_bytes_(max_bytes), chains_(64, kNone) {}

std::size_t CounterTable::bytes() const {
  return 2 * sizeof(Page) + size_ * kBytesPerEntry + chains_.size() * sizeof(Index) + lease_bytes_;
}

CounterTable::Index CounterTable::index_of(const CounterKey& key) const {
  Index index = chains_[chain_of(key)];
  while (index != kNone && entry(index).key != key) index = entry(index).next;
  return index;
}

const CounterState* CounterTable::find(const CounterKey& key) const {
  const Index index = index_of(key);
  return index == kNone ? nullptr : &entry(index).state;
}

void CounterTable::load(const CounterKey& key, Counter& counter) const {
  const Index index = index_of(key);
  if (index == kNone) return;
  counter.state = entry(index).state;
  if (entry(index).has_leases) counter.leases = leases_.at(key);
}

Rank CounterTable::rank(const CounterKey& key) const {
  const Index index = index_of(key);
  return index == kNone ? Rank{0} : entry(index).rank;
}

void CounterTable::put(const CounterKey& key, const Counter& counter, Rank rank,
                       Durability durability, Instant now) {
  if (counter.state.expires_at <= now) {
    erase(key);
    return;
  }
  Index index = index_of(key);
  if (index == kNone) {
    index = place_for_new_entry(now);
    entry(index) = {.key = key};
    link(index);
    if (size_ > chains_.size() / 2) grow_chains();
  }
  Entry& stored = entry(index);
  // Redis often confirms a value, which is no reason to save it again.
  if (durability == Durability::kNew && stored.durability == Durability::kSaved &&
      stored.state == counter.state && (!stored.has_leases || leases_.at(key) == counter.leases))
    return;
  stored.state = counter.state;
  stored.rank = rank;
  if (durability == Durability::kNew) {
    mark_unsaved(index);
    if (stored.durability >= Durability::kChanged) durability = Durability::kChanged;
  }
  stored.durability = durability;
  if (!stored.has_leases && counter.leases.empty()) return;
  set_leases(stored, counter.leases);
  while (bytes() > max_bytes_ && size_ > 1) remove(choose_victim(now));
}

void CounterTable::mark_refused(const CounterKey& key) {
  if (const Index index = index_of(key); index != kNone) entry(index).rank = kRefusedRank;
}

void CounterTable::erase(const CounterKey& key) {
  if (const Index index = index_of(key); index != kNone) remove(index);
}

void CounterTable::clear() {
  while (size_ > 0) remove(size_ - 1);
}

void CounterTable::sweep(std::size_t count, Instant now) {
  for (; count > 0 && size_ > 0; --count) {
    const Index index = advance_hand();
    if (entry(index).state.expires_at > now) continue;
    remove(index);
    hand_ = index;  // another entry has moved here
  }
}

void CounterTable::take_changes(const Visitor& visit) {
  // Removals come first, since a key may have been put again.
  for (const CounterKey& key : std::exchange(removed_, {})) visit(key, {}, 0);
  for (Index first = 0; first < size_; first += kPageEntries) {
    for (auto rest = std::exchange(unsaved_[first / kPageEntries], 0); rest != 0;
         rest &= rest - 1) {
      const Index index = first + std::countr_zero(rest);
      if (index >= size_ || !is_unsaved(entry(index))) continue;
      show(entry(index), visit);
      entry(index).durability = Durability::kSaved;
    }
  }
}

void CounterTable::visit_durable(Durability at_least, const Visitor& visit) const {
  for (Index index = 0; index < size_; ++index) {
    if (entry(index).durability >= at_least) show(entry(index), visit);
  }
}

void CounterTable::show(const Entry& stored, const Visitor& visit) const {
  Counter counter{.state = stored.state};
  if (stored.has_leases) counter.leases = leases_.at(stored.key);
  visit(stored.key, counter, stored.rank);
}

CounterTable::Index& CounterTable::link_to(Index index) {
  Index* link = &chains_[chain_of(entry(index).key)];
  while (*link != index) link = &entry(*link).next;
  return *link;
}

void CounterTable::link(Index index) {
  entry(index).next = std::exchange(chains_[chain_of(entry(index).key)], index);
}

void CounterTable::grow_chains() {
  if (bytes() + chains_.size() * sizeof(Index) > max_bytes_) return;
  chains_.assign(2 * chains_.size(), kNone);
  for (Index index = 0; index < size_; ++index) link(index);
}

CounterTable::Index CounterTable::advance_hand() {
  if (hand_ >= size_) hand_ = 0;
  return hand_++;
}

// An entry that replaces another lies just behind the hand, so it has a whole round in which to
// earn a rank.
CounterTable::Index CounterTable::place_for_new_entry(Instant now) {
  if (size_ > 0 && (bytes() + kBytesPerEntry > max_bytes_ || size_ == kNone)) {
    const Index victim = choose_victim(now);
    vacate(victim);
    return victim;
  }
  // Reusing expired entries keeps the table in proportion to the live ones.
  for (Index tries = std::min<Index>(size_, 2); tries > 0; --tries) {
    const Index index = advance_hand();
    if (entry(index).state.expires_at > now) continue;
    vacate(index);
    return index;
  }
  if (size_ == pages_.size() * kPageEntries) {
    pages_.push_back(std::make_unique<Page>());
    unsaved_.resize(pages_.size());
  }
  return size_++;
}

CounterTable::Index CounterTable::choose_victim(Instant now) {
  Index victim = kNone;
  for (std::size_t seen = 0; seen < size_; ++seen) {
    if (victim != kNone && seen >= search_length_for(entry(victim).rank)) break;
    const Index index = advance_hand();
    if (entry(index).state.expires_at <= now) return index;
    if (victim == kNone || entry(index).rank < entry(victim).rank) victim = index;
  }
  ++evictions_;
  return victim;
}

void CounterTable::set_leases(Entry& owner, const std::vector<Lease>& leases) {
  if (owner.has_leases) lease_bytes_ -= bytes_of_leases(leases_.at(owner.key));
  owner.has_leases = !leases.empty();
  if (owner.has_leases) {
    lease_bytes_ += bytes_of_leases(leases_[owner.key] = leases);
  } else {
    leases_.erase(owner.key);
  }
}

void CounterTable::vacate(Index index) {
  Entry& old = entry(index);
  link_to(index) = old.next;
  if (old.has_leases) set_leases(old, {});
  if (old.durability >= Durability::kChanged) removed_.push_back(old.key);
}

void CounterTable::remove(Index index) {
  vacate(index);
  const Index last = --size_;
  if (index != last) {
    link_to(last) = index;
    entry(index) = entry(last);
    if (is_unsaved(entry(index))) mark_unsaved(index);
  }
  if (size_ + 2 * kPageEntries <= pages_.size() * kPageEntries) pages_.pop_back();
}

}  // namespace headgate
