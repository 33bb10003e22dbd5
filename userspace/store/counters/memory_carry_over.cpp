// The part of MemoryCounters that finds quotas under retired secrets.

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "store/counters/memory_counters.hpp"

namespace headgate {

std::vector<RetiredSecret> MemoryCounters::retired_secrets() const {
  const std::shared_lock lock(retired_mutex_);
  return retired_;
}

void MemoryCounters::add_retired_secret(const RetiredSecret& added) {
  const std::lock_guard lock(retired_mutex_);
  const auto known = std::ranges::find(retired_, added.secret, &RetiredSecret::secret);
  if (known == retired_.end()) {
    retired_.push_back(added);
  } else {
    known->until = std::max(known->until, added.until);
    known->restored_at = std::max(known->restored_at, added.restored_at);
  }
  has_retired_ = true;
}

MemoryCounters::Found MemoryCounters::find_live(const CounterKey& key) {
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  const Tally* tally = table_of(key).find(key);
  if (tally == nullptr || tally->expires_at <= now()) return {};
  Found found{.rank = table_of(key).rank(key)};
  table_of(key).load(key, found.counter);
  return found;
}

void MemoryCounters::erase(const CounterKey& key) {
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  table_of(key).erase(key);
}

void MemoryCounters::raise(const CounterKey& key, const Counter& figure, Rank rank) {
  const std::lock_guard lock(shards_[shard_index(key)]->mutex);
  const Instant at = now();
  Counter counter;
  table_of(key).load(key, counter);
  if (exceeds(figure, counter, at)) table_of(key).put(key, figure, rank, Durability::kNew, at);
}

void MemoryCounters::carry_over(const Limit& limit, std::string_view subject,
                                std::string_view former_subject, const UseFound& also) {
  if (!has_retired_secrets() || !is_quota(limit)) return;
  const std::shared_lock lock(retired_mutex_);
  for (const RetiredSecret& retired : retired_) carry_over_own(limit, subject, retired, also);
  if (!former_subject.empty()) carry_over_former(limit, subject, former_subject, also);
}

// The old entry goes last, so that another thread finds the use in one place or the other.
void MemoryCounters::carry_over_own(const Limit& limit, std::string_view subject,
                                    const RetiredSecret& retired, const UseFound& also) {
  const CounterKey old_subject = hash_text(retired.secret, subject);
  const CounterKey old_key = key_of_counter(old_subject, limit.counter_id);
  const Found found = find_live(old_key);
  if (!found) return;
  raise(key_of_counter(hash(subject), limit.counter_id), found.counter, found.rank);
  if (retired.of_first_release && subject.starts_with(kFormerSubjectPrefix))
    raise(key_of_counter(old_subject, former_use_id(limit.counter_id)), found.counter, found.rank);
  if (also && retired.restored_at == Instant()) {
    also({found.counter, CarriedUse::Origin::kMemoryStore, found.counter.tally.at});
  } else if (also) {
    also({found.counter, CarriedUse::Origin::kBackup, retired.restored_at});
  }
  erase(old_key);
}

// The former use stays, since other tenants may have a user of that name.
void MemoryCounters::carry_over_former(const Limit& limit, std::string_view subject,
                                       std::string_view former_subject, const UseFound& also) {
  const CounterKey key = key_of_counter(hash(subject), limit.counter_id);
  const bool in_use = static_cast<bool>(find_live(key));
  if ((in_use && !also) || find_live(key_of_reset(key))) return;
  Found former;
  for (const RetiredSecret& retired : retired_) {
    const CounterKey old_key = key_of_counter(hash_text(retired.secret, subject), limit.counter_id);
    if (find_live(key_of_reset(old_key))) return;
    const CounterKey old_subject = hash_text(retired.secret, former_subject);
    if (!former && retired.of_first_release)
      former = find_live(key_of_counter(old_subject, limit.counter_id));
    if (!former) former = find_live(key_of_counter(old_subject, former_use_id(limit.counter_id)));
  }
  if (!former) return;
  if (!in_use) raise(key, former.counter, former.rank);
  if (also) also({former.counter, CarriedUse::Origin::kRedis, former.counter.tally.at});
}

}  // namespace headgate
