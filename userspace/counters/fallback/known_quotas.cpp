#include "counters/fallback/known_quotas.hpp"

#include <algorithm>
#include <utility>

#include "counters/stored_subject.hpp"

namespace headgate {
namespace {

// An entry but for its quota, its place in the set and a slot, with spare capacity and the
// allocator's overhead.
constexpr std::size_t kBytesPerKnownSubject = 128;
constexpr std::size_t kEvictionCandidates = 32;
// Replies reach the threads in any order. A larger difference is a step of the clock.
constexpr Micros kLongestReordering = std::chrono::seconds(5);

template <typename Quotas>
auto* find_known_quota(Quotas& quotas, const Limit& limit) {
  const auto found = std::ranges::find_if(
      quotas, [&](const KnownQuota& quota) { return quota.limit->counter_id == limit.counter_id; });
  return found == quotas.end() ? nullptr : &*found;
}

}  // namespace

KnownQuotas::KnownQuotas(std::size_t max_bytes, LimitCopies& limits)
    : max_shard_bytes_(max_bytes / kShards), limits_(limits) {}

std::size_t KnownQuotas::shard_index(std::string_view subject) {
  return (BySubject()(subject) >> 48) % kShards;
}

KnownQuotas::Entry* KnownQuotas::Shard::find(std::string_view subject) const {
  const auto found = entries.find(subject);
  return found == entries.end() ? nullptr : *found;
}

KnownQuotas::Entry& KnownQuotas::Shard::entry_for(std::string_view subject) {
  if (Entry* found = find(subject)) return *found;
  auto entry =
      std::make_unique<Entry>(Entry{.subject = std::string(subject), .position = slots.size()});
  return **entries.insert(slots.emplace_back(Slot{std::move(entry)}).entry.get()).first;
}

void KnownQuotas::Shard::remove(std::size_t position) {
  bytes -= slots[position].bytes;
  entries.erase(slots[position].entry.get());
  std::swap(slots[position], slots.back());
  slots[position].entry->position = position;
  slots.pop_back();
}

KnownQuota& KnownQuotas::quota_in(Entry& entry, const Limit& limit) {
  KnownQuota* quota = find_known_quota(entry.quotas, limit);
  if (quota == nullptr) return entry.quotas.emplace_back(KnownQuota{.limit = limits_.keep(limit)});
  if (quota->limit->count != limit.count || quota->limit->burst != limit.burst ||
      quota->limit->period != limit.period)
    quota->limit = limits_.keep(limit);
  return *quota;
}

void KnownQuotas::note_change(Shard& shard, const Entry& entry) {
  Slot& slot = shard.slots[entry.position];
  std::size_t bytes = kBytesPerKnownSubject + entry.subject.size() +
                      (2 * entry.quotas.size() - 1) * sizeof(KnownQuota);
  slot.expires_at = {};
  const auto include = [&](const Counter& counter) {
    bytes += counter.leases.capacity() * sizeof(Lease);
    slot.expires_at = std::max(slot.expires_at, counter.state.expires_at);
  };
  for (const KnownQuota& quota : entry.quotas) {
    include(quota.counter);
    bytes += quota.carried.capacity() * sizeof(CarriedUse);
    for (const CarriedUse& use : quota.carried) include(use.counter);
  }
  shard.bytes = shard.bytes - slot.bytes + bytes;
  slot.bytes = static_cast<std::uint32_t>(bytes);
  while (shard.bytes > max_shard_bytes_) {
    std::size_t victim = shard.hand % shard.slots.size();
    for (std::size_t seen = 0; seen < kEvictionCandidates; ++seen) {
      shard.hand = (shard.hand + 1) % shard.slots.size();
      if (shard.slots[shard.hand].rank < shard.slots[victim].rank) victim = shard.hand;
    }
    shard.remove(victim);
  }
}

KnownQuotas::Quotas KnownQuotas::find(std::string_view subject) const {
  const Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  const Entry* found = shard.find(subject);
  return found == nullptr ? Quotas() : found->quotas;
}

bool KnownQuotas::has(std::string_view subject, const Limit& limit) const {
  const Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  const Entry* found = shard.find(subject);
  return found != nullptr && find_known_quota(found->quotas, limit) != nullptr;
}

bool KnownQuotas::update(std::string_view subject, const Limit& limit, const Counter& counter,
                         const CounterState& history, std::span<const CarriedUse> confirmed,
                         Rank rank, Instant at) {
  Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  if (counter.state.expires_at <= at && !shard.entries.contains(subject)) return true;
  Entry& entry = shard.entry_for(subject);
  KnownQuota& quota = quota_in(entry, limit);
  if (quota.seen_at > at && quota.seen_at - at < kLongestReordering) return false;
  quota.seen_at = at;
  Slot& slot = shard.slots[entry.position];
  slot.rank = entry.quotas.size() == 1 ? rank : std::max(slot.rank, rank);
  if (quota.counter.state != counter.state || !confirmed.empty()) slot.saved = false;
  quota.counter = counter;
  quota.reset_at = history.created_at > kCreatedUndated ? history.created_at : Instant();
  quota.reset_forgotten_at = history.expires_at;
  for (const CarriedUse& use : confirmed) std::erase(quota.carried, use);
  if (quota.carried.empty()) quota.carried.shrink_to_fit();
  note_change(shard, entry);
  return true;
}

void KnownQuotas::add_carried(std::string_view subject, const Limit& limit, const CarriedUse& use) {
  Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  Entry& entry = shard.entry_for(subject);
  std::vector<CarriedUse>& carried = quota_in(entry, limit).carried;
  if (std::ranges::find(carried, use) == carried.end()) carried.push_back(use);
  shard.slots[entry.position].rank = kFullRank;
  shard.slots[entry.position].saved = false;
  note_change(shard, entry);
}

bool KnownQuotas::is_former_use_read(std::string_view subject, const Limit& limit) const {
  const Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  const Entry* found = shard.find(subject);
  if (found == nullptr) return false;
  const KnownQuota* quota = find_known_quota(found->quotas, limit);
  return quota != nullptr && quota->former_use_read;
}

void KnownQuotas::note_former_use_read(std::string_view subject, const Limit& limit) {
  Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  Entry& entry = shard.entry_for(subject);
  quota_in(entry, limit).former_use_read = true;
  note_change(shard, entry);
}

void KnownQuotas::forget_former_reads() {
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (const Slot& slot : shard.slots) {
      for (KnownQuota& quota : slot.entry->quotas) quota.former_use_read = false;
    }
  }
}

std::vector<std::string> KnownQuotas::next_subjects(Cursor& cursor, std::size_t at_most) const {
  std::vector<std::string> subjects;
  for (; cursor.shard < kShards; cursor = {cursor.shard + 1, 0}) {
    const Shard& shard = shards_[cursor.shard];
    const std::lock_guard lock(shard.mutex);
    while (cursor.position < shard.slots.size() && subjects.size() < at_most)
      subjects.push_back(shard.slots[cursor.position++].entry->subject);
    if (subjects.size() == at_most) return subjects;
  }
  cursor = {};
  return subjects;
}

void KnownQuotas::for_each_page(
    std::size_t page_subjects,
    const std::function<void(const std::vector<std::string>&)>& visit) const {
  Cursor cursor;
  for (bool more = true; more;) {
    const std::vector<std::string> subjects = next_subjects(cursor, page_subjects);
    visit(subjects);
    more = subjects.size() == page_subjects;
  }
}

std::size_t KnownQuotas::size() const {
  std::size_t subjects = 0;
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    subjects += shard.slots.size();
  }
  return subjects;
}

void KnownQuotas::take_changes(std::size_t shard, const Visitor& visit) {
  const std::lock_guard lock(shards_[shard].mutex);
  for (Slot& slot : shards_[shard].slots) {
    if (std::exchange(slot.saved, true)) continue;
    const Quotas& quotas = slot.entry->quotas;
    visit(slot.entry->subject, {quotas.data(), quotas.size()});
  }
}

void KnownQuotas::visit_all(std::size_t shard, const Visitor& visit) const {
  const std::lock_guard lock(shards_[shard].mutex);
  for (const Slot& slot : shards_[shard].slots)
    visit(slot.entry->subject, {slot.entry->quotas.data(), slot.entry->quotas.size()});
}

void KnownQuotas::restore(std::string_view subject, Quotas quotas, Instant now) {
  if (quotas.empty()) return;
  Shard& shard = shards_[shard_index(subject)];
  const std::lock_guard lock(shard.mutex);
  Entry& entry = shard.entry_for(subject);
  entry.quotas = std::move(quotas);
  Slot& slot = shard.slots[entry.position];
  slot.saved = true;
  for (const KnownQuota& quota : entry.quotas) {
    Counter counter = quota.counter;
    const Rank rank = rank_of(*quota.limit, LiveCounter(*quota.limit, counter, now).in_use());
    slot.rank = std::max(slot.rank, quota.carried.empty() ? rank : kFullRank);
  }
  note_change(shard, entry);
}

void KnownQuotas::sweep(Instant now) {
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (std::size_t position = shard.slots.size(); position-- > 0;) {
      if (shard.slots[position].expires_at <= now) shard.remove(position);
    }
  }
}

void KnownQuotas::clear() { sweep(Instant::max()); }

void KnownQuotas::report(CountersHealth& health) const {
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    health.memory_bytes += shard.bytes;
  }
}

}  // namespace headgate
