#include "counters/memory/retired_quotas.hpp"

#include <algorithm>
#include <mutex>

namespace headgate {

std::vector<RetiredSecret> RetiredQuotas::secrets() const {
  const std::shared_lock lock(mutex_);
  return retired_;
}

void RetiredQuotas::add(const RetiredSecret& added) {
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find(retired_, added.secret, &RetiredSecret::secret);
  if (known == retired_.end()) {
    retired_.push_back(added);
  } else {
    known->until = std::max(known->until, added.until);
    known->restored_at = std::max(known->restored_at, added.restored_at);
  }
  any_ = true;
}

void RetiredQuotas::forget_ended_by(Instant at) {
  const std::lock_guard lock(mutex_);
  std::erase_if(retired_, [at](const RetiredSecret& retired) { return retired.until <= at; });
  any_ = !retired_.empty();
}

RetiredQuotas::Found RetiredQuotas::find_live(const CounterKey& key) const {
  return table_.with_shard_of(key, [&](const CounterTable& table) {
    Found found;
    const CounterState* state = table.find(key);
    if (state == nullptr || state->expires_at <= table_.now()) return found;
    table.load(key, found.counter);
    found.rank = table.rank(key);
    return found;
  });
}

void RetiredQuotas::carry_over(const Limit& limit, std::string_view subject,
                               std::string_view former_subject, const UseFound& also) const {
  if (!any() || !is_quota(limit)) return;
  const std::shared_lock lock(mutex_);
  for (const RetiredSecret& retired : retired_) carry_over_own(limit, subject, retired, also);
  if (!former_subject.empty()) carry_over_former(limit, subject, former_subject, also);
}

// The old entry goes last, so that another thread finds the use in one place or the other.
void RetiredQuotas::carry_over_own(const Limit& limit, std::string_view subject,
                                   const RetiredSecret& retired, const UseFound& also) const {
  const CounterKey old_subject = hash_text(retired.secret, subject);
  const CounterKey old_key = key_of_counter(old_subject, limit.counter_id);
  const Found found = find_live(old_key);
  if (!found) return;
  table_.raise(table_.key_of(subject, limit.counter_id), found.counter, found.rank);
  if (retired.of_first_release && subject.starts_with(kFormerSubjectPrefix))
    table_.raise(key_of_counter(old_subject, former_use_id(limit.counter_id)), found.counter,
                 found.rank);
  if (also && retired.restored_at == Instant()) {
    also({found.counter, CarriedUse::Origin::kMemoryStore, found.counter.state.at});
  } else if (also) {
    also({found.counter, CarriedUse::Origin::kBackup, retired.restored_at});
  }
  table_.with_shard_of(old_key, [&](CounterTable& table) { table.erase(old_key); });
}

// The former use stays, since other tenants may have a user of that name.
void RetiredQuotas::carry_over_former(const Limit& limit, std::string_view subject,
                                      std::string_view former_subject, const UseFound& also) const {
  const CounterKey key = table_.key_of(subject, limit.counter_id);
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
  if (!in_use) table_.raise(key, former.counter, former.rank);
  if (also) also({former.counter, CarriedUse::Origin::kRedis, former.counter.state.at});
}

}  // namespace headgate
