#include "counters/memory/retired_quotas.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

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
  // Renames belong to the configuration, and so outlast a clearing of the counters.
  std::erase_if(renames_,
                [now = table_.now()](const QuotaRename& rename) { return rename.until <= now; });
  any_ = !retired_.empty() || !renames_.empty();
}

Instant RetiredQuotas::until() const {
  const std::shared_lock lock(mutex_);
  Instant last;
  for (const RetiredSecret& retired : retired_) last = std::max(last, retired.until);
  for (const QuotaRename& rename : renames_) last = std::max(last, rename.until);
  return last;
}

void RetiredQuotas::set_renames(std::vector<QuotaRename> renames) {
  const std::lock_guard lock(mutex_);
  renames_ = std::move(renames);
  any_ = !retired_.empty() || !renames_.empty();
}

std::vector<RetiredQuotas::OldCounter> RetiredQuotas::old_counters(const Limit& limit,
                                                                   std::string_view subject) const {
  std::vector<OldCounter> counters;
  if (!any()) return counters;
  const std::shared_lock lock(mutex_);
  for (const QuotaRename& rename : renames_) {
    if (!rename.to.covers(limit.counter_id, subject)) continue;
    // Each tier has a rename of its own.
    auto old = std::ranges::find_if(
        counters, [&](const OldCounter& it) { return rename.from.covers(it.id, it.subject); });
    if (old == counters.end()) {
      old = counters.insert(old,
                            {rename.from.counter_id, std::string(rename.from.subject_for(subject)),
                             rename.from_is_in_use});
    }
    old->switch_at = std::max(old->switch_at, rename.switch_at);
  }
  return counters;
}

std::optional<CounterName> RetiredQuotas::stand_in(const Limit& limit,
                                                   std::string_view subject) const {
  if (!any()) return std::nullopt;
  const std::shared_lock lock(mutex_);
  for (const QuotaRename& rename : renames_) {
    if (rename.to.covers(limit.counter_id, subject) && rename.may_stand_in &&
        share_a_tier(rename.tiers, tiers_reached_by(limit)) && rename.switch_at > table_.now())
      return {{rename.from.counter_id, std::string(rename.from.subject_for(subject))}};
  }
  return std::nullopt;
}

std::vector<CounterName> RetiredQuotas::new_names(std::uint64_t counter_id,
                                                  std::string_view subject) const {
  std::vector<CounterName> names;
  if (!any()) return names;
  const std::shared_lock lock(mutex_);
  for (const QuotaRename& rename : renames_) {
    if (rename.from.covers(counter_id, subject))
      names.push_back({rename.to.counter_id, std::string(rename.to.subject_for(subject))});
  }
  return names;
}

void RetiredQuotas::note_reset(std::uint64_t counter_id, std::string_view subject,
                               Instant at) const {
  if (!any()) return;
  const std::shared_lock lock(mutex_);
  for (const RetiredSecret& retired : retired_) {
    const CounterKey key = key_of_counter(hash_text(retired.secret, subject), counter_id);
    if (std::max(find_live(key).counter.state.at, retired.restored_at) <= at)
      table_.with_shard_of(key, [&](CounterTable& table) { table.erase(key); });
  }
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
  const std::vector<OldCounter> renamed = old_counters(limit, subject);
  const std::shared_lock lock(mutex_);
  for (const RetiredSecret& retired : retired_) {
    carry_over_own(limit.counter_id, subject, retired, also);
    for (const OldCounter& old : renamed) carry_over_own(old.id, old.subject, retired, also);
  }
  for (const OldCounter& old : renamed)
    carry_over_renamed(table_.key_of(subject, limit.counter_id), old, also);
  if (!former_subject.empty()) carry_over_former(limit, subject, former_subject, also);
}

// The old entry goes last, so that another thread finds the use in one place or the other.
void RetiredQuotas::carry_over_own(std::uint64_t counter_id, std::string_view subject,
                                   const RetiredSecret& retired, const UseFound& also) const {
  const CounterKey old_subject = hash_text(retired.secret, subject);
  const CounterKey old_key = key_of_counter(old_subject, counter_id);
  const Found found = find_live(old_key);
  if (!found) return;
  table_.raise(table_.key_of(subject, counter_id), found.counter, found.rank);
  if (retired.of_first_release && subject.starts_with(kFormerSubjectPrefix))
    table_.raise(key_of_counter(old_subject, former_use_id(counter_id)), found.counter, found.rank);
  if (also && retired.restored_at == Instant()) {
    also({found.counter, CarriedUse::Origin::kMemoryStore, found.counter.state.at});
  } else if (also) {
    also({found.counter, CarriedUse::Origin::kBackup, retired.restored_at});
  }
  table_.with_shard_of(old_key, [&](CounterTable& table) { table.erase(old_key); });
}

// A counter that another limit goes on using is copied, so only into one that has not
// changed since.
void RetiredQuotas::carry_over_renamed(const CounterKey& key, const OldCounter& old,
                                       const UseFound& also) const {
  const CounterKey old_key = table_.key_of(old.subject, old.id);
  const Found found = find_live(old_key);
  if (!found) return;
  if (old.is_in_use) {
    const Instant changed_at =
        std::max(find_live(key).counter.state.at, find_live(key_of_reset(key)).counter.state.at);
    if (changed_at >= found.counter.state.at ||
        !old.carries_over(found.counter.state, changed_at != Instant()))
      return;
  }
  table_.raise(key, found.counter, found.rank);
  if (also) also({found.counter, CarriedUse::Origin::kOldName, found.counter.state.at});
  if (!old.is_in_use)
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
