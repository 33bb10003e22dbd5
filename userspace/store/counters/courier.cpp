#include "store/counters/courier.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "limits/ticket_numbers.hpp"

namespace headgate {
namespace {

// How long Redis remembers a delivery, and so how long one may be sent again.
constexpr Micros kDeliveryLife = std::chrono::minutes(10);
constexpr Micros kProbeLife = std::chrono::seconds(5);
constexpr std::size_t kDrainedPerRound = 64;
constexpr int kIdleRounds = 32;

bool is_answered(RedisOutcome outcome) {
  return outcome == RedisOutcome::kDone || outcome == RedisOutcome::kMarkedByAnother;
}

}  // namespace

Courier::Courier(Batcher& batcher, RedisShared& shared) : batcher_(batcher), shared_(shared) {
  std::random_device random;
  id_prefix_ = fmt::format("{:08x}{:08x}", random(), random());
}

std::shared_ptr<Delivery> Courier::new_delivery() {
  return std::make_shared<Delivery>(
      Delivery{.id = fmt::format("{}{:x}", id_prefix_, ++deliveries_made_),
               .expires_at = shared_.local.now() + kDeliveryLife});
}

void Courier::submit(const std::shared_ptr<Delivery>& delivery,
                     std::span<const Adjustment> adjustments, std::string marker_key,
                     Deadline deadline, Delivered done) {
  const std::uint16_t slot = shared_.keys.slot_of_key(marker_key);
  // On a cluster the marker must last, to tell a second attempt from another's settlement.
  std::string bitmap_key = delivery->ticket && !shared_.keys.clustered()
                               ? shared_.keys.ticket_bitmap(*delivery->ticket)
                               : "";
  batcher_.submit(
      slot,
      {.verb = RedisOperation::Verb::kAdjust,
       .delivery = delivery.get(),
       .adjustments = adjustments,
       .marker_key = std::move(marker_key),
       .ticket_bitmap_key = std::move(bitmap_key),
       .done = [delivery, done = std::move(done)](RedisOutcome outcome) { done(outcome); }},
      deadline);
}

void Courier::deliver(const std::shared_ptr<Delivery>& delivery, Deadline deadline,
                      Delivered done) {
  if (!delivery->ticket) {
    deliver_by_slot(delivery, deadline, std::move(done));
    return;
  }
  std::string ticket_key =
      shared_.keys.marker(MarkerKind::kTicket, ticket_id_of(*delivery->ticket), {});
  if (!shared_.keys.clustered()) {
    submit(delivery, delivery->adjustments, std::move(ticket_key), deadline, std::move(done));
    return;
  }
  // The ticket lies in a slot of its own, so it is claimed first.
  submit(delivery, {}, std::move(ticket_key), deadline,
         [this, delivery, deadline, done = std::move(done)](RedisOutcome outcome) {
           if (outcome == RedisOutcome::kDone && !delivery->adjustments.empty()) {
             deliver_by_slot(delivery, deadline, done);
           } else {
             done(outcome);
           }
         });
}

void Courier::deliver_by_slot(const std::shared_ptr<Delivery>& delivery, Deadline deadline,
                              Delivered done) {
  struct Progress {
    Delivered done;
    std::size_t unanswered = 0;
    RedisOutcome worst = RedisOutcome::kDone;
  };
  const auto progress = std::make_shared<Progress>(Progress{std::move(done)});
  const auto slot_of = [this](const Adjustment& item) {
    return shared_.keys.slot_of_subject(item.subject);
  };
  // Stable, so that every attempt names the same markers.
  std::ranges::stable_sort(delivery->adjustments, {}, slot_of);
  for (std::span<const Adjustment> rest = delivery->adjustments; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, slot_of(rest.front()), {}, slot_of);
    ++progress->unanswered;
    submit(delivery, {rest.begin(), end},
           shared_.keys.marker(MarkerKind::kDelivery, delivery->id, rest.front().subject), deadline,
           [progress](RedisOutcome outcome) {
             progress->worst = std::max(progress->worst, outcome);
             if (--progress->unanswered == 0) progress->done(progress->worst);
           });
    rest = {end, rest.end()};
  }
}

void Courier::deliver_eventually(const std::shared_ptr<Delivery>& delivery) {
  deliver(delivery, shared_.next_deadline(), [this, delivery](RedisOutcome outcome) {
    if (!is_answered(outcome) && shared_.backlog.has_room())
      shared_.backlog.add_delivery(*delivery);
  });
}

void Courier::pay_debts(std::string_view subject, Deadline deadline) {
  if (shared_.backlog.has_debts()) pay(subject, deadline, nullptr);
}

// What has been earned back since, or belongs to a window that is over, is no longer owed.
Arrears Courier::still_owed(Arrears arrears, std::string_view subject) {
  // A counter has several debts after a restart, and the latest is the likeliest to be in use.
  std::ranges::sort(arrears.debts, std::greater(), &Debt::since);
  std::map<std::uint64_t, std::int64_t> counted;
  for (Debt& debt : arrears.debts) {
    std::int64_t& so_far = counted[debt.limit->counter_id];
    debt.amount = std::clamp<std::int64_t>(shared_.local.in_use(*debt.limit, subject) - so_far, 0,
                                           debt.amount);
    so_far += debt.amount;
  }
  std::erase_if(arrears.debts, [](const Debt& debt) { return debt.amount == 0; });
  std::erase_if(arrears.unconfirmed, [now = shared_.local.now()](const Delivery& delivery) {
    return delivery.expires_at <= now;
  });
  return arrears;
}

bool Courier::pay(std::string_view subject, Deadline deadline, Delivered done) {
  // Taking the debts would hide them from a thread that has its connection back.
  if (shared_.health.suspended() || batcher_.client().away(shared_.keys.slot_of_subject(subject)))
    return false;
  Backlog::Sending<Arrears> begun = shared_.backlog.begin_payment(subject);
  if (begun.content.empty()) return false;
  Arrears owed = still_owed(std::move(begun.content), subject);
  if (owed.empty()) {
    shared_.backlog.end_payment(subject, begun.number, {});
    return false;
  }

  struct Payment {
    std::string subject;
    std::uint64_t number = 0;
    Delivered done;
    std::size_t unanswered = 0;
    Arrears unpaid;
  };
  const auto payment =
      std::make_shared<Payment>(Payment{std::string(subject), begun.number, std::move(done)});
  // Debts that certainly did not arrive are kept as debts, which go on merging and lapsing.
  const auto send = [&](const std::shared_ptr<Delivery>& delivery, std::vector<Debt> debts) {
    ++payment->unanswered;
    deliver(delivery, deadline,
            [this, payment, delivery, debts = std::move(debts)](RedisOutcome outcome) {
              if (outcome == RedisOutcome::kNotRun && !debts.empty()) {
                payment->unpaid.debts.insert(payment->unpaid.debts.end(), debts.begin(),
                                             debts.end());
              } else if (!is_answered(outcome)) {
                payment->unpaid.unconfirmed.push_back(*delivery);
              }
              if (--payment->unanswered > 0) return;
              shared_.backlog.end_payment(payment->subject, payment->number,
                                          std::move(payment->unpaid));
              if (payment->done) payment->done(outcome);
            });
  };
  for (Delivery& again : owed.unconfirmed) send(std::make_shared<Delivery>(std::move(again)), {});
  std::map<std::uint64_t, std::vector<Debt>> debts_by_id;
  for (const Debt& debt : owed.debts) debts_by_id[debt.payment_id].push_back(debt);
  for (auto& [id, debts] : debts_by_id) {
    const auto delivery = new_delivery();
    delivery->id = fmt::format("{:016x}", id);
    for (const Debt& debt : debts)
      delivery->adjustments.push_back({debt.limit, payment->subject, 0, debt.amount});
    send(delivery, std::move(debts));
  }
  return true;
}

void Courier::drain_backlog() {
  const auto drained = [this](RedisOutcome outcome) { note_drained(outcome); };
  // A round may hold only what is no longer owed, and then the next follows at once.
  for (int round = 0; round < kIdleRounds && draining_ == 0 && !shared_.backlog.empty(); ++round) {
    drained_any_ = false;
    const Deadline deadline = shared_.next_deadline();
    for (const std::string& subject : shared_.backlog.next_debtors(kDrainedPerRound)) {
      if (pay(subject, deadline, drained)) ++draining_;
    }
    for (auto& [number, delivery] : shared_.backlog.begin_deliveries(kDrainedPerRound)) {
      if (delivery.expires_at <= shared_.local.now()) {
        shared_.backlog.end_delivery(number, true);
        continue;
      }
      // A refund must find the charge that it undoes.
      for (const Adjustment& adjustment : delivery.adjustments)
        pay_debts(adjustment.subject, deadline);
      deliver(std::make_shared<Delivery>(std::move(delivery)), deadline,
              [this, sent = number](RedisOutcome outcome) {
                shared_.backlog.end_delivery(sent, is_answered(outcome));
                note_drained(outcome);
              });
      ++draining_;
    }
  }
}

void Courier::note_drained(RedisOutcome outcome) {
  drained_any_ = drained_any_ || is_answered(outcome);
  if (--draining_ == 0 && drained_any_) drain_backlog();
}

void Courier::probe(Delivered done) {
  const auto delivery = new_delivery();
  delivery->expires_at = shared_.local.now() + kProbeLife;
  submit(delivery, {}, shared_.keys.marker(MarkerKind::kDelivery, delivery->id, {}),
         shared_.next_deadline(), std::move(done));
}

}  // namespace headgate
