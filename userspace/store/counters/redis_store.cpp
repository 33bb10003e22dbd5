#include "store/counters/redis_store.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "limits/algorithms.hpp"
#include "limits/ticket_numbers.hpp"
#include "store/counters/batcher.hpp"
#include "store/counters/courier.hpp"
#include "store/counters/eviction_policy.hpp"
#include "store/counters/redis_carry_over.hpp"
#include "store/counters/write_back.hpp"

namespace headgate {
namespace {

constexpr Micros kTickInterval = std::chrono::milliseconds(100);
// A host whose clock is behind takes a ticket for longer than Redis would.
constexpr Micros kTicketGrace = std::chrono::minutes(5);

// The charges of a transaction that share a slot of a cluster.
struct SlotPart {
  std::uint16_t slot = 0;
  Transaction transaction;
  std::vector<std::size_t> positions;  // of its charges in the whole
  RedisOutcome outcome = RedisOutcome::kDone;
};

struct SplitTransaction {
  Transaction* whole = nullptr;
  CounterStore::Done done;
  std::vector<SlotPart> parts;
  std::size_t unanswered = 0;
};

void add_to_part(SlotPart& part, const Transaction& whole, std::size_t position) {
  part.transaction.dry_run = whole.dry_run;
  part.transaction.reported = whole.reported;
  part.transaction.max_delay = whole.max_delay;
  part.transaction.wants_ticket = whole.wants_ticket;
  part.transaction.ticket = whole.ticket;
  part.transaction.repeat_key = whole.repeat_key;
  part.transaction.charges.push_back(whole.charges[position]);
  part.positions.push_back(position);
}

void copy_figures(const SlotPart& part, Transaction& whole) {
  for (std::size_t index = 0; index < part.positions.size(); ++index)
    whole.charges[part.positions[index]] = part.transaction.charges[index];
  whole.at = std::max(whole.at, part.transaction.at);
  whole.admitted = whole.admitted && part.transaction.admitted;
  whole.repeated = whole.repeated && part.transaction.repeated;
}

// Each part remembers the ticket that it was charged for. They differ only if an earlier attempt
// reached some parts and not others, and no two tickets may hold one receipt.
void join_tickets(std::span<const SlotPart* const> parts, Transaction& whole) {
  if (whole.repeated) whole.ticket = parts.front()->transaction.ticket;
  whole.charged_at = {};
  for (const SlotPart* part : parts) {
    if (part->transaction.ticket == whole.ticket) {
      whole.charged_at = std::max(whole.charged_at, part->transaction.charged_at);
    } else {
      for (const std::size_t position : part->positions) whole.charges[position].receipt = 0;
    }
  }
}

class RedisStore final : public CounterStore {
 public:
  RedisStore(EventLoop& loop, RedisShared& shared)
      : loop_(loop), shared_(shared), batcher_(loop, shared), courier_(batcher_, shared) {
    if (!shared.has_write_back.exchange(true)) {
      write_back_.emplace(batcher_, shared);
      eviction_policy_.emplace(batcher_.client(), shared.health);
    }
    tick_after({});
  }
  ~RedisStore() override {
    if (write_back_) shared_.has_write_back = false;
  }

  void charge(Transaction& transaction, Done done) override;
  void settle(Settlement& settlement, Done done) override;
  void reset(Transaction& transaction, Done done) override;

 private:
  [[nodiscard]] bool spans_slots(const Transaction& transaction) const;
  std::shared_ptr<SplitTransaction> split(Transaction& transaction, Done done) const;
  [[nodiscard]] std::string repeat_marker(const Transaction& transaction) const;

  // Whether Redis refused a call that spanned slots, which from now on none does.
  [[nodiscard]] bool must_split(RedisOutcome outcome, bool was_clustered) const {
    return outcome == RedisOutcome::kNotRun && !was_clustered && shared_.keys.clustered();
  }

  void send_charges(Transaction& transaction, Deadline deadline, Done done);
  void send_settlement(Settlement& settlement, const std::shared_ptr<Delivery>& delivery,
                       Deadline deadline, Done done);
  void charge_by_slot(Transaction& transaction, Deadline deadline, Done done);
  void join(SplitTransaction& split);
  void undo(SlotPart& part, Transaction& whole);
  void remember_repeat_key(const Transaction& transaction);

  void decide_locally(Transaction& transaction);
  void owe(const Charge& charge, Instant at);
  void settle_locally(Settlement& settlement, Delivery delivery);

  void tick_after(Micros delay);
  void tick();

  EventLoop& loop_;
  RedisShared& shared_;
  Batcher batcher_;
  Courier courier_;
  TicketNumbers numbers_;
  std::optional<WriteBack> write_back_;
  std::optional<EvictionPolicyCheck> eviction_policy_;
  // The timer holds it weakly, since the loop may outlive this object.
  std::shared_ptr<RedisStore*> self_ = std::make_shared<RedisStore*>(this);
};

void RedisStore::charge(Transaction& transaction, Done done) {
  transaction.degraded = transaction.unavailable = false;
  if (!transaction.repeat_key.empty()) transaction.ticket = numbers_.next();
  if (transaction.charges.empty()) {
    shared_.local.charge(transaction);
    done();
    return;
  }
  if (!transaction.dry_run && !transaction.reported && shared_.local.recall_refusal(transaction)) {
    done();
    return;
  }
  const Deadline deadline = shared_.next_deadline();
  bool lacks_former_use = false;
  for (const Charge& charge : transaction.charges) {
    const bool lacks = must_read_former_use(shared_, charge);
    lacks_former_use = lacks_former_use || lacks;
    carry_over_from_table(shared_, *charge.limit, charge.subject,
                          lacks ? std::string_view(charge.former_subject) : std::string_view());
  }
  if (!lacks_former_use) {
    send_charges(transaction, deadline, std::move(done));
    return;
  }
  read_former_use(shared_, batcher_.client(), transaction, deadline,
                  [this, &transaction, deadline, done = std::move(done)] {
                    send_charges(transaction, deadline, done);
                  });
}

void RedisStore::send_charges(Transaction& transaction, Deadline deadline, Done done) {
  const bool was_clustered = shared_.keys.clustered();
  for (const Charge& charge : transaction.charges) courier_.pay_debts(charge.subject, deadline);
  if (spans_slots(transaction)) {
    charge_by_slot(transaction, deadline, std::move(done));
    return;
  }
  auto answered = [this, &transaction, deadline, was_clustered,
                   done = std::move(done)](RedisOutcome outcome) {
    if (must_split(outcome, was_clustered)) {
      send_charges(transaction, deadline, done);
      return;
    }
    if (outcome == RedisOutcome::kDone) {
      remember_repeat_key(transaction);
    } else {
      decide_locally(transaction);
    }
    // One that may have run is not owed: it is never charged twice.
    if (outcome == RedisOutcome::kNotRun && !transaction.repeated) {
      for (const Charge& charge : transaction.charges) owe(charge, transaction.at);
    }
    done();
  };
  batcher_.submit(shared_.keys.slot_of_subject(transaction.charges.front().subject),
                  {.transaction = &transaction,
                   .marker_key = repeat_marker(transaction),
                   .done = std::move(answered)},
                  deadline);
}

bool RedisStore::spans_slots(const Transaction& transaction) const {
  if (!shared_.keys.clustered()) return false;
  const std::string& first = transaction.charges.front().subject;
  return std::ranges::any_of(transaction.charges,
                             [&first](const Charge& charge) { return charge.subject != first; });
}

std::shared_ptr<SplitTransaction> RedisStore::split(Transaction& transaction, Done done) const {
  auto split = std::make_shared<SplitTransaction>(SplitTransaction{&transaction, std::move(done)});
  for (std::size_t position = 0; position < transaction.charges.size(); ++position) {
    const std::uint16_t slot = shared_.keys.slot_of_subject(transaction.charges[position].subject);
    auto part = std::ranges::find(split->parts, slot, &SlotPart::slot);
    if (part == split->parts.end()) part = split->parts.insert(part, {.slot = slot});
    add_to_part(*part, transaction, position);
  }
  split->unanswered = split->parts.size();
  return split;
}

std::string RedisStore::repeat_marker(const Transaction& transaction) const {
  if (transaction.repeat_key.empty()) return {};
  return shared_.keys.marker(MarkerKind::kRepeat, transaction.repeat_key,
                             transaction.charges.front().subject);
}

void RedisStore::remember_repeat_key(const Transaction& transaction) {
  if (!transaction.repeat_key.empty() && transaction.admitted && !transaction.dry_run)
    shared_.local.learn_repeat_key(transaction);
}

// A script reaches one slot. So each part is charged on its own, and given back if another refuses.
void RedisStore::charge_by_slot(Transaction& transaction, Deadline deadline, Done done) {
  const auto pending = split(transaction, std::move(done));
  for (SlotPart& part : pending->parts) {
    auto answered = [this, pending, &part](RedisOutcome outcome) {
      part.outcome = outcome;
      if (--pending->unanswered > 0) return;
      join(*pending);
      pending->done();
    };
    batcher_.submit(part.slot,
                    {.transaction = &part.transaction,
                     .marker_key = repeat_marker(part.transaction),
                     .done = std::move(answered)},
                    deadline);
  }
}

void RedisStore::join(SplitTransaction& split) {
  Transaction& whole = *split.whole;
  whole.admitted = whole.repeated = true;
  whole.at = {};
  SlotPart unanswered;
  std::vector<const SlotPart*> decided;
  for (const SlotPart& part : split.parts) {
    if (part.outcome == RedisOutcome::kDone) {
      copy_figures(part, whole);
      decided.push_back(&part);
    } else {
      for (const std::size_t position : part.positions) add_to_part(unanswered, whole, position);
    }
  }
  if (!unanswered.positions.empty()) {
    const bool refused_by_redis = !whole.admitted;
    unanswered.transaction.dry_run = whole.dry_run || refused_by_redis;
    decide_locally(unanswered.transaction);
    copy_figures(unanswered, whole);
    decided.push_back(&unanswered);
    whole.degraded = true;
    whole.unavailable = unanswered.transaction.unavailable && !refused_by_redis;
    if (!whole.admitted) undo(unanswered, whole);
  }
  join_tickets(decided, whole);
  for (SlotPart& part : split.parts) {
    if (part.outcome == RedisOutcome::kDone && !whole.admitted) undo(part, whole);
    if (part.outcome != RedisOutcome::kNotRun || unanswered.transaction.repeated) continue;
    for (const std::size_t position : part.positions) owe(whole.charges[position], whole.at);
  }
  // decide_locally() has remembered its own.
  if (unanswered.positions.empty()) remember_repeat_key(whole);
}

void RedisStore::undo(SlotPart& part, Transaction& whole) {
  if (!part.transaction.admitted || part.transaction.repeated) return;
  const auto delivery = courier_.new_delivery();
  delivery->charged_at = part.transaction.at;
  for (const std::size_t position : part.positions) {
    Charge& charge = whole.charges[position];
    if (!charge.fits) continue;
    const std::int64_t taken = amount_to_take(charge);
    if (charge.receipt != 0)
      delivery->adjustments.push_back(
          {shared_.limits.keep(*charge.limit), charge.subject, charge.receipt, -taken});
    charge.remaining = std::min(charge.remaining + taken, capacity_of(*charge.limit));
    if (charge.remaining == capacity_of(*charge.limit)) charge.reset_after = {};
    charge.delay = {};
    charge.receipt = 0;
  }
  if (part.transaction.dry_run) return;
  if (!delivery->adjustments.empty()) courier_.deliver_eventually(delivery);
  if (part.transaction.repeat_key.empty()) return;
  // Otherwise a retry would pass this part for free.
  const auto nothing = std::make_shared<Transaction>();
  batcher_.submit(part.slot,
                  {.verb = RedisOperation::Verb::kReset,
                   .transaction = nothing.get(),
                   .marker_key = repeat_marker(part.transaction),
                   .done = [nothing](RedisOutcome /*outcome*/) {}},
                  shared_.next_deadline());
}

void RedisStore::decide_locally(Transaction& transaction) {
  const auto enforced_with = [](const Charge& charge, OnFailure choice) {
    return !charge.limit->shadow && charge.limit->on_failure == choice;
  };
  transaction.degraded = true;
  transaction.unavailable =
      !transaction.reported && std::ranges::any_of(transaction.charges, [&](const Charge& charge) {
        return enforced_with(charge, OnFailure::kDeny);
      });
  shared_.local.charge(transaction);
  for (Charge& charge : transaction.charges) {
    if (!enforced_with(charge, OnFailure::kAllow)) continue;
    charge.fits = charge.satisfiable = true;
    charge.retry_after = {};
  }
}

// Slots are not owed: Redis could not tell them apart when they are released.
void RedisStore::owe(const Charge& charge, Instant at) {
  if (charge.receipt != 0 && charge.limit->algorithm != Algorithm::kConcurrency)
    shared_.backlog.add_debt(charge.subject, {charge.limit, charge.amount, at});
}

void RedisStore::settle(Settlement& settlement, Done done) {
  // Redis may have lost its own record of that.
  if (shared_.local.is_settled(settlement.ticket)) {
    settlement.degraded = false;
    settlement.outcome = Settlement::Outcome::kAlreadySettled;
    done();
    return;
  }
  for (const Adjustment& item : settlement.adjustments)
    carry_over_from_table(shared_, *item.limit, item.subject, {});
  const auto delivery = courier_.new_delivery();
  delivery->ticket = settlement.ticket;
  delivery->charged_at = settlement.charged_at;
  delivery->expires_at = settlement.ticket_expires_at + kTicketGrace;
  delivery->adjustments = settlement.adjustments;
  send_settlement(settlement, delivery, shared_.next_deadline(), std::move(done));
}

void RedisStore::send_settlement(Settlement& settlement, const std::shared_ptr<Delivery>& delivery,
                                 Deadline deadline, Done done) {
  const bool was_clustered = shared_.keys.clustered();
  for (const Adjustment& item : settlement.adjustments) courier_.pay_debts(item.subject, deadline);
  auto answered = [this, &settlement, delivery, deadline, was_clustered,
                   done = std::move(done)](RedisOutcome outcome) {
    if (must_split(outcome, was_clustered)) {
      send_settlement(settlement, delivery, deadline, done);
      return;
    }
    settlement.degraded = outcome >= RedisOutcome::kNotRun;
    if (settlement.degraded) {
      settle_locally(settlement, *delivery);
    } else {
      shared_.local.learn_ticket(settlement);
      settlement.outcome = outcome == RedisOutcome::kDone ? Settlement::Outcome::kApplied
                                                          : Settlement::Outcome::kAlreadySettled;
    }
    done();
  };
  courier_.deliver(delivery, deadline, std::move(answered));
}

void RedisStore::settle_locally(Settlement& settlement, Delivery delivery) {
  if (!shared_.backlog.has_room()) {
    settlement.outcome = Settlement::Outcome::kUnavailable;
    return;
  }
  // The local figure may lack a charge made on another host. Its refund must not eat into what was
  // admitted here since, or that would no longer be owed.
  Settlement here = settlement;
  for (Adjustment& item : here.adjustments) {
    const std::int64_t owed = shared_.backlog.later_debt(item, settlement.charged_at);
    if (item.change >= 0 || owed == 0) continue;
    item.change = std::clamp<std::int64_t>(owed - shared_.local.in_use(*item.limit, item.subject),
                                           item.change, 0);
  }
  shared_.local.settle(here);
  settlement.outcome = here.outcome;
  if (settlement.outcome != Settlement::Outcome::kApplied) return;
  for (Adjustment& item : delivery.adjustments) {
    if (item.change < 0) item.change = shared_.backlog.cancel_debt(item, settlement.charged_at);
  }
  shared_.backlog.add_delivery(std::move(delivery));
}

void RedisStore::reset(Transaction& transaction, Done done) {
  transaction.degraded = transaction.unavailable = false;
  if (transaction.charges.empty()) {
    done();
    return;
  }
  for (const Charge& charge : transaction.charges)
    carry_over_from_table(shared_, *charge.limit, charge.subject, {});
  const Deadline deadline = shared_.next_deadline();
  const bool was_clustered = shared_.keys.clustered();
  const auto pending = split(transaction, std::move(done));
  for (SlotPart& part : pending->parts) {
    auto answered = [this, pending, &part, was_clustered](RedisOutcome outcome) {
      if (pending->parts.size() == 1 && must_split(outcome, was_clustered)) {
        reset(*pending->whole, pending->done);
        return;
      }
      if (outcome == RedisOutcome::kDone) {
        pending->whole->at = part.transaction.at;
        shared_.local.reset(part.transaction);
        for (const Charge& charge : part.transaction.charges)
          shared_.backlog.forget_debt(charge.subject, *charge.limit);
      } else {
        pending->whole->degraded = pending->whole->unavailable = true;
      }
      if (--pending->unanswered == 0) pending->done();
    };
    batcher_.submit(part.slot,
                    {.verb = RedisOperation::Verb::kReset,
                     .transaction = &part.transaction,
                     .done = std::move(answered)},
                    deadline);
  }
}

void RedisStore::tick_after(Micros delay) {
  loop_.after(delay, [weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->tick();
  });
}

void RedisStore::tick() {
  tick_after(kTickInterval);
  const redis::Client& client = batcher_.client();
  // A client that has yet to connect has no failure to tell of.
  if (!client.up() && !client.last_failure().empty())
    shared_.health.note_failure(client.last_failure());
  if (shared_.health.suspended()) {
    // No probe may be written, so a connection has to do as the sign that Redis is back.
    if (client.up()) shared_.health.note_probe_passed();
    return;
  }
  if (shared_.health.claim_probe()) {
    courier_.probe([this](RedisOutcome outcome) {
      if (outcome == RedisOutcome::kDone) shared_.health.note_probe_passed();
    });
  }
  courier_.drain_backlog();
  if (write_back_) write_back_->tick();
  if (eviction_policy_) eviction_policy_->tick();
}

}  // namespace

std::unique_ptr<CounterStore> make_redis_store(EventLoop& loop, RedisShared& shared) {
  return std::make_unique<RedisStore>(loop, shared);
}

}  // namespace headgate
