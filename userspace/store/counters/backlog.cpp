#include "store/counters/backlog.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "limits/algorithm_reading.hpp"

namespace headgate {
namespace {

// These include nodes, spare capacity and the allocator's overhead.
std::size_t bytes_of_debtor(std::string_view subject) { return 240 + subject.size(); }

std::size_t bytes_of_delivery(const Delivery& delivery) {
  std::size_t bytes = 208 + delivery.id.size();
  for (const Adjustment& adjustment : delivery.adjustments) bytes += 96 + adjustment.subject.size();
  return bytes;
}

std::size_t bytes_of_arrears(const Arrears& arrears) {
  std::size_t bytes = arrears.debts.size() * (sizeof(Debt) + 16);
  for (const Delivery& delivery : arrears.unconfirmed) bytes += bytes_of_delivery(delivery);
  return bytes;
}

bool is_debt_on(const Debt& debt, const Limit& limit) {
  return debt.limit->counter_id == limit.counter_id;
}

// The debts that were not restored share one payment, and so are one for each counter.
void merge_debt(std::vector<Debt>& debts, const Debt& added) {
  bool merged = false;
  for (Debt& debt : debts) {
    if (debt.restored || added.restored) continue;
    debt.payment_id = added.payment_id;
    if (!is_debt_on(debt, *added.limit)) continue;
    debt = {added.limit, std::min(debt.amount + added.amount, kMaxUsed),
            std::min(debt.since, added.since), added.payment_id};
    merged = true;
  }
  if (!merged) debts.push_back(added);
}

}  // namespace

Backlog::Backlog(std::size_t max_bytes, LimitCopies& limits)
    : max_bytes_(max_bytes), limits_(limits), payment_ids_([] {
        std::random_device entropy;
        return std::uniform_int_distribution<std::uint64_t>()(entropy);
      }()) {}

Arrears Backlog::Debtor::all_owed() const {
  Arrears all = arrears;
  for (const Sending<Arrears>& payment : payments) {
    std::ranges::copy(payment.content.debts, std::back_inserter(all.debts));
    std::ranges::copy(payment.content.unconfirmed, std::back_inserter(all.unconfirmed));
  }
  return all;
}

void Backlog::note_change(Debtors::iterator debtor) {
  auto& [subject, owed] = *debtor;
  bytes_ -= owed.bytes;
  if (owed.arrears.empty() && owed.payments.empty()) {
    if (owed.saved) removed_debtors_.push_back(subject);
    unsaved_debtors_.erase(subject);
    debtors_.erase(debtor);
  } else {
    owed.bytes = bytes_of_debtor(subject) + bytes_of_arrears(owed.arrears);
    for (const Sending<Arrears>& payment : owed.payments)
      owed.bytes += bytes_of_arrears(payment.content);
    bytes_ += owed.bytes;
    unsaved_debtors_.insert(subject);
  }
  has_debts_ = !debtors_.empty();
}

void Backlog::add_debt(std::string_view subject, const Debt& debt) {
  const std::lock_guard lock(mutex_);
  auto debtor = debtors_.find(subject);
  if (debtor == debtors_.end()) {
    if (!has_room()) {
      ++dropped_;
      return;
    }
    debtor = debtors_.try_emplace(std::string(subject)).first;
  }
  std::vector<Debt>& debts = debtor->second.arrears.debts;
  const auto open = std::ranges::find(debts, false, &Debt::restored);
  merge_debt(debts, {limits_.keep(*debt.limit), debt.amount, debt.since,
                     open != debts.end() ? open->payment_id : payment_ids_()});
  note_change(debtor);
}

std::int64_t Backlog::cancel_debt(const Adjustment& refund, Instant charged_at) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.find(refund.subject);
  if (debtor == debtors_.end()) return refund.change;
  std::int64_t left = -refund.change;
  for (Debt& debt : debtor->second.arrears.debts) {
    if (!is_debt_on(debt, *refund.limit) || charged_at < debt.since) continue;
    const std::int64_t cancelled = std::min(debt.amount, left);
    debt.amount -= cancelled;
    left -= cancelled;
  }
  note_change(debtor);
  return -left;
}

std::int64_t Backlog::later_debt(const Adjustment& refund, Instant charged_at) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.find(refund.subject);
  if (debtor == debtors_.end()) return 0;
  std::int64_t owed = 0;
  for (const Debt& debt : debtor->second.arrears.debts) {
    if (is_debt_on(debt, *refund.limit) && charged_at < debt.since) owed += debt.amount;
  }
  return owed;
}

void Backlog::forget_debt(std::string_view subject, const Limit& limit) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.find(subject);
  if (debtor == debtors_.end()) return;
  std::erase_if(debtor->second.arrears.debts,
                [&limit](const Debt& debt) { return is_debt_on(debt, limit); });
  note_change(debtor);
}

Backlog::Sending<Arrears> Backlog::begin_payment(std::string_view subject) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.find(subject);
  if (debtor == debtors_.end() || debtor->second.arrears.empty()) return {};
  debtor->second.payments.push_back({next_number_++, std::exchange(debtor->second.arrears, {})});
  return debtor->second.payments.back();
}

void Backlog::end_payment(std::string_view subject, std::uint64_t number, Arrears unpaid) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.find(subject);
  Debtor& owed = debtor->second;
  std::erase_if(owed.payments, [number](const auto& payment) { return payment.number == number; });
  owed.payments.shrink_to_fit();
  for (const Debt& debt : unpaid.debts) merge_debt(owed.arrears.debts, debt);
  std::ranges::move(unpaid.unconfirmed, std::back_inserter(owed.arrears.unconfirmed));
  note_change(debtor);
}

bool Backlog::owes(std::string_view subject) const {
  if (!has_debts()) return false;
  const std::lock_guard lock(mutex_);
  return debtors_.contains(subject);
}

std::vector<std::string> Backlog::next_debtors(std::size_t at_most) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> subjects;
  auto debtor = debtors_.upper_bound(last_debtor_);
  while (subjects.size() < std::min(at_most, debtors_.size())) {
    if (debtor == debtors_.end()) debtor = debtors_.begin();
    subjects.push_back(debtor++->first);
  }
  if (!subjects.empty()) last_debtor_ = subjects.back();
  return subjects;
}

bool Backlog::has_room() const { return bytes_ < max_bytes_; }

void Backlog::add_delivery(Delivery delivery) {
  const std::lock_guard lock(mutex_);
  for (Adjustment& adjustment : delivery.adjustments)
    adjustment.limit = limits_.keep(*adjustment.limit);
  bytes_ += bytes_of_delivery(delivery);
  deliveries_[next_number_++] = {std::move(delivery)};
}

std::vector<Backlog::Sending<Delivery>> Backlog::begin_deliveries(std::size_t at_most) {
  const std::lock_guard lock(mutex_);
  std::vector<Sending<Delivery>> begun;
  auto queued = deliveries_.upper_bound(last_delivery_);
  for (std::size_t left = std::min(at_most, deliveries_.size()); left > 0; --left, ++queued) {
    if (queued == deliveries_.end()) queued = deliveries_.begin();
    last_delivery_ = queued->first;
    if (!std::exchange(queued->second.sending, true))
      begun.push_back({queued->first, queued->second.delivery});
  }
  return begun;
}

void Backlog::end_delivery(std::uint64_t number, bool finished) {
  const std::lock_guard lock(mutex_);
  const auto queued = deliveries_.find(number);
  if (queued == deliveries_.end()) return;
  queued->second.sending = false;
  if (!finished) return;
  if (number < first_unsaved_delivery_) removed_deliveries_.push_back(number);
  erase_delivery(queued);
}

void Backlog::erase_delivery(Deliveries::iterator queued) {
  bytes_ -= bytes_of_delivery(queued->second.delivery);
  deliveries_.erase(queued);
}

void Backlog::take_changes(const Visitor& visit) {
  const std::lock_guard lock(mutex_);
  // Removals come first, since a subject may owe again.
  for (const std::string& subject : std::exchange(removed_debtors_, {})) visit.debtor(subject, {});
  for (const std::string_view subject : std::exchange(unsaved_debtors_, {})) {
    Debtor& debtor = debtors_.find(subject)->second;
    debtor.saved = true;
    visit.debtor(subject, debtor.all_owed());
  }
  for (const std::uint64_t number : std::exchange(removed_deliveries_, {}))
    visit.delivery(number, nullptr);
  for (auto queued = deliveries_.lower_bound(first_unsaved_delivery_); queued != deliveries_.end();
       ++queued)
    visit.delivery(queued->first, &queued->second.delivery);
  first_unsaved_delivery_ = next_number_;
}

void Backlog::visit_saved(const Visitor& visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [subject, debtor] : debtors_) {
    if (debtor.saved) visit.debtor(subject, debtor.all_owed());
  }
  for (const auto& [number, queued] : deliveries_) {
    if (number < first_unsaved_delivery_) visit.delivery(number, &queued.delivery);
  }
}

void Backlog::restore_debtor(std::string_view subject, Arrears arrears) {
  const std::lock_guard lock(mutex_);
  const auto debtor = debtors_.try_emplace(std::string(subject)).first;
  for (Debt& debt : arrears.debts) debt.restored = true;
  debtor->second.saved = !arrears.empty();
  debtor->second.arrears = std::move(arrears);
  note_change(debtor);
  unsaved_debtors_.erase(subject);
}

void Backlog::restore_delivery(std::uint64_t number, std::optional<Delivery> delivery) {
  const std::lock_guard lock(mutex_);
  first_unsaved_delivery_ = next_number_ = std::max(next_number_, number + 1);
  if (const auto known = deliveries_.find(number); known != deliveries_.end())
    erase_delivery(known);
  if (!delivery) return;
  bytes_ += bytes_of_delivery(*delivery);
  deliveries_[number] = {*std::move(delivery)};
}

void Backlog::clear() {
  const std::lock_guard lock(mutex_);
  for (auto debtor = debtors_.begin(); debtor != debtors_.end();) {
    debtor->second.arrears = {};
    debtor->second.saved = false;
    note_change(debtor++);
  }
  while (!deliveries_.empty()) erase_delivery(deliveries_.begin());
}

void Backlog::report(CountersHealth& health) const {
  const std::lock_guard lock(mutex_);
  health.memory_bytes += bytes_;
  health.backlog += debtors_.size() + deliveries_.size();
  health.backlog_dropped += dropped_;
}

}  // namespace headgate
