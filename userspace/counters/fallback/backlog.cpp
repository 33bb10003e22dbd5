#include "counters/fallback/backlog.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "algorithms/live_counter.hpp"
#include "base/random.hpp"

namespace headgate {
namespace {

// These include nodes, spare capacity and the allocator's overhead.
std::size_t bytes_of_pending_subject(std::string_view subject) { return 240 + subject.size(); }

std::size_t bytes_of_write(const IdempotentWrite& write) {
  std::size_t bytes = 208 + write.id.size();
  for (const Adjustment& adjustment : write.adjustments) bytes += 96 + adjustment.subject.size();
  return bytes;
}

std::size_t bytes_of_pending(const PendingCharges& pending) {
  std::size_t bytes = pending.charges.size() * (sizeof(PendingCharge) + 16);
  for (const IdempotentWrite& write : pending.unconfirmed) bytes += bytes_of_write(write);
  return bytes;
}

bool is_charge_on(const PendingCharge& charge, const Limit& limit) {
  return charge.limit->counter_id == limit.counter_id;
}

// The charges that were not restored share one write id, and so are one for each counter.
void merge_charge(std::vector<PendingCharge>& charges, const PendingCharge& added) {
  bool merged = false;
  for (PendingCharge& charge : charges) {
    if (charge.restored || added.restored) continue;
    charge.write_id = added.write_id;
    if (!is_charge_on(charge, *added.limit)) continue;
    charge = {added.limit, std::min(charge.amount + added.amount, kMaxUsed),
              std::min(charge.since, added.since), added.write_id};
    merged = true;
  }
  if (!merged) charges.push_back(added);
}

}  // namespace

Backlog::Backlog(std::size_t max_bytes, LimitCopies& limits)
    : max_bytes_(max_bytes), limits_(limits), write_ids_(random_u64()) {}

PendingCharges Backlog::Subject::all_pending() const {
  PendingCharges all = pending;
  for (const Sending<PendingCharges>& flush : flushes) {
    std::ranges::copy(flush.content.charges, std::back_inserter(all.charges));
    std::ranges::copy(flush.content.unconfirmed, std::back_inserter(all.unconfirmed));
  }
  return all;
}

void Backlog::note_change(Subjects::iterator entry) {
  auto& [subject, held] = *entry;
  bytes_ -= held.bytes;
  if (held.pending.empty() && held.flushes.empty()) {
    if (held.saved) removed_subjects_.push_back(subject);
    unsaved_subjects_.erase(subject);
    subjects_.erase(entry);
  } else {
    held.bytes = bytes_of_pending_subject(subject) + bytes_of_pending(held.pending);
    for (const Sending<PendingCharges>& flush : held.flushes)
      held.bytes += bytes_of_pending(flush.content);
    bytes_ += held.bytes;
    unsaved_subjects_.insert(subject);
  }
  has_charges_ = !subjects_.empty();
}

void Backlog::enqueue_charge(std::string_view subject, const PendingCharge& charge) {
  const std::lock_guard lock(mutex_);
  auto entry = subjects_.find(subject);
  if (entry == subjects_.end()) {
    if (!has_room()) {
      ++dropped_;
      return;
    }
    entry = subjects_.try_emplace(std::string(subject)).first;
  }
  std::vector<PendingCharge>& charges = entry->second.pending.charges;
  const auto open = std::ranges::find(charges, false, &PendingCharge::restored);
  merge_charge(charges, {limits_.keep(*charge.limit), charge.amount, charge.since,
                         open != charges.end() ? open->write_id : write_ids_()});
  note_change(entry);
}

std::int64_t Backlog::cancel_charge(const Adjustment& refund, Instant charged_at) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.find(refund.subject);
  if (entry == subjects_.end()) return refund.change;
  std::int64_t left = -refund.change;
  for (PendingCharge& charge : entry->second.pending.charges) {
    if (!is_charge_on(charge, *refund.limit) || charged_at < charge.since) continue;
    const std::int64_t cancelled = std::min(charge.amount, left);
    charge.amount -= cancelled;
    left -= cancelled;
  }
  note_change(entry);
  return -left;
}

std::int64_t Backlog::pending_after(const Adjustment& refund, Instant charged_at) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.find(refund.subject);
  if (entry == subjects_.end()) return 0;
  std::int64_t held = 0;
  for (const PendingCharge& charge : entry->second.pending.charges) {
    if (is_charge_on(charge, *refund.limit) && charged_at < charge.since) held += charge.amount;
  }
  return held;
}

void Backlog::forget_charge(std::string_view subject, const Limit& limit) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.find(subject);
  if (entry == subjects_.end()) return;
  std::erase_if(entry->second.pending.charges,
                [&limit](const PendingCharge& charge) { return is_charge_on(charge, limit); });
  note_change(entry);
}

Backlog::Sending<PendingCharges> Backlog::begin_flush(std::string_view subject) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.find(subject);
  if (entry == subjects_.end() || entry->second.pending.empty()) return {};
  entry->second.flushes.push_back({next_number_++, std::exchange(entry->second.pending, {})});
  return entry->second.flushes.back();
}

void Backlog::end_flush(std::string_view subject, std::uint64_t number, PendingCharges unsent) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.find(subject);
  Subject& held = entry->second;
  std::erase_if(held.flushes, [number](const auto& flush) { return flush.number == number; });
  held.flushes.shrink_to_fit();
  for (const PendingCharge& charge : unsent.charges) merge_charge(held.pending.charges, charge);
  std::ranges::move(unsent.unconfirmed, std::back_inserter(held.pending.unconfirmed));
  note_change(entry);
}

bool Backlog::has_pending(std::string_view subject) const {
  if (!has_charges()) return false;
  const std::lock_guard lock(mutex_);
  return subjects_.contains(subject);
}

std::vector<std::string> Backlog::next_subjects(std::size_t at_most) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> subjects;
  auto entry = subjects_.upper_bound(last_subject_);
  while (subjects.size() < std::min(at_most, subjects_.size())) {
    if (entry == subjects_.end()) entry = subjects_.begin();
    subjects.push_back(entry++->first);
  }
  if (!subjects.empty()) last_subject_ = subjects.back();
  return subjects;
}

bool Backlog::has_room() const { return bytes_ < max_bytes_; }

void Backlog::enqueue_write(IdempotentWrite write) {
  const std::lock_guard lock(mutex_);
  for (Adjustment& adjustment : write.adjustments)
    adjustment.limit = limits_.keep(*adjustment.limit);
  bytes_ += bytes_of_write(write);
  writes_[next_number_++] = {std::move(write)};
}

std::vector<Backlog::Sending<IdempotentWrite>> Backlog::begin_writes(std::size_t at_most) {
  const std::lock_guard lock(mutex_);
  std::vector<Sending<IdempotentWrite>> begun;
  auto queued = writes_.upper_bound(last_write_);
  for (std::size_t left = std::min(at_most, writes_.size()); left > 0; --left, ++queued) {
    if (queued == writes_.end()) queued = writes_.begin();
    last_write_ = queued->first;
    if (!std::exchange(queued->second.sending, true))
      begun.push_back({queued->first, queued->second.write});
  }
  return begun;
}

void Backlog::end_write(std::uint64_t number, bool finished) {
  const std::lock_guard lock(mutex_);
  const auto queued = writes_.find(number);
  if (queued == writes_.end()) return;
  queued->second.sending = false;
  if (!finished) return;
  if (number < first_unsaved_write_) removed_writes_.push_back(number);
  erase_write(queued);
}

void Backlog::erase_write(Writes::iterator queued) {
  bytes_ -= bytes_of_write(queued->second.write);
  writes_.erase(queued);
}

void Backlog::take_changes(const Visitor& visit) {
  const std::lock_guard lock(mutex_);
  // Removals come first, since a subject may have new charges.
  for (const std::string& subject : std::exchange(removed_subjects_, {}))
    visit.charges(subject, {});
  for (const std::string_view subject : std::exchange(unsaved_subjects_, {})) {
    Subject& entry = subjects_.find(subject)->second;
    entry.saved = true;
    visit.charges(subject, entry.all_pending());
  }
  for (const std::uint64_t number : std::exchange(removed_writes_, {}))
    visit.write(number, nullptr);
  for (auto queued = writes_.lower_bound(first_unsaved_write_); queued != writes_.end(); ++queued)
    visit.write(queued->first, &queued->second.write);
  first_unsaved_write_ = next_number_;
}

void Backlog::visit_saved(const Visitor& visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [subject, entry] : subjects_) {
    if (entry.saved) visit.charges(subject, entry.all_pending());
  }
  for (const auto& [number, queued] : writes_) {
    if (number < first_unsaved_write_) visit.write(number, &queued.write);
  }
}

void Backlog::restore_charges(std::string_view subject, PendingCharges pending) {
  const std::lock_guard lock(mutex_);
  const auto entry = subjects_.try_emplace(std::string(subject)).first;
  for (PendingCharge& charge : pending.charges) charge.restored = true;
  entry->second.saved = !pending.empty();
  entry->second.pending = std::move(pending);
  note_change(entry);
  unsaved_subjects_.erase(subject);
}

void Backlog::restore_write(std::uint64_t number, std::optional<IdempotentWrite> write) {
  const std::lock_guard lock(mutex_);
  first_unsaved_write_ = next_number_ = std::max(next_number_, number + 1);
  if (const auto known = writes_.find(number); known != writes_.end()) erase_write(known);
  if (!write) return;
  bytes_ += bytes_of_write(*write);
  writes_[number] = {*std::move(write)};
}

void Backlog::clear() {
  const std::lock_guard lock(mutex_);
  for (auto entry = subjects_.begin(); entry != subjects_.end();) {
    entry->second.pending = {};
    entry->second.saved = false;
    note_change(entry++);
  }
  while (!writes_.empty()) erase_write(writes_.begin());
}

void Backlog::report(CountersHealth& health) const {
  const std::lock_guard lock(mutex_);
  health.memory_bytes += bytes_;
  health.backlog += subjects_.size() + writes_.size();
  health.backlog_dropped += dropped_;
}

}  // namespace headgate
