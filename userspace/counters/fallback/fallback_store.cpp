#include "counters/fallback/fallback_store.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "algorithms/algorithms.hpp"
#include "counters/fallback/backlog_flusher.hpp"
#include "counters/fallback/over_limit_cache.hpp"
#include "counters/fallback/write_back.hpp"
#include "counters/memory/idempotency.hpp"

namespace headgate {
namespace {

constexpr Micros kTickInterval = std::chrono::milliseconds(100);
constexpr Micros kProbeLife = std::chrono::seconds(5);
// A host whose clock is behind takes a ticket for longer than the store would.
constexpr Micros kTicketGrace = std::chrono::minutes(5);

// The charges of a request that share a partition.
struct RequestPart {
  std::uint32_t partition = 0;
  ChargeRequest request;
  std::vector<std::size_t> positions;  // of its charges in the whole
  RemoteOutcome outcome = RemoteOutcome::kDone;
  ChargeResult result;

  void add(const ChargeRequest& whole, std::size_t position) {
    if (positions.empty())
      request = {{},
                 whole.dry_run,
                 whole.reported,
                 whole.max_delay,
                 whole.idempotency_key,
                 whole.wants_ticket};
    request.charges.push_back(whole.charges[position]);
    positions.push_back(position);
  }
};

struct SplitRequest {
  std::vector<RequestPart> parts;
  std::size_t unanswered = 0;
};

// Each part remembers the ticket that it was charged for. They differ only if an earlier attempt
// reached some parts and not others, and no two tickets may hold one receipt.
void copy_statuses(const RequestPart& part, ChargeResult& whole) {
  const bool same_ticket = part.result.ticket == whole.ticket;
  for (std::size_t index = 0; index < part.positions.size(); ++index) {
    ChargeStatus& status = whole.statuses[part.positions[index]] = part.result.statuses[index];
    if (!same_ticket) status.receipt = 0;
  }
  whole.at = std::max(whole.at, part.result.at);
  if (same_ticket) whole.charged_at = std::max(whole.charged_at, part.result.charged_at);
}

class FallbackStore final : public CounterStore {
 public:
  FallbackStore(EventLoop& loop, FallbackState& shared, std::unique_ptr<RemoteCounters> remote)
      : loop_(loop), shared_(shared), remote_(std::move(remote)), flusher_(*remote_, shared) {
    if (!shared.has_write_back.exchange(true)) write_back_.emplace(*remote_, shared);
    tick_after({});
  }
  ~FallbackStore() override {
    if (write_back_) shared_.has_write_back = false;
  }

  void charge(const ChargeRequest& request, Charged done) override;
  void settle(const Settlement& settlement, Settled done) override;
  void reset(const ChargeRequest& request, Emptied done) override;

 private:
  void recall_quota(const Limit& limit, std::string_view subject);
  void carry_over(const Limit& limit, std::string_view subject, std::string_view former_subject);
  [[nodiscard]] std::shared_ptr<SplitRequest> split(const ChargeRequest& request) const;

  void send(const ChargeRequest& request, TicketNumber ticket, Deadline deadline, Charged done);
  void ask_remote(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
                  auto answered) {
    if (shared_.repeats.contains(request)) return answered(RemoteOutcome::kNotRun, ChargeResult());
    remote_->charge(request, ticket, deadline, std::move(answered));
  }
  void finish(const ChargeRequest& request, const ChargeResult& result, Deadline deadline,
              const Charged& done);
  ChargeResult join(const ChargeRequest& request, TicketNumber ticket,
                    std::vector<RequestPart>& parts);
  void undo(RequestPart& part);
  void free_unanswered_slots(const ChargeRequest& request, Instant sent_at);
  void remember_idempotency_key(const ChargeRequest& request, const ChargeResult& result);

  ChargeResult decide_locally(const ChargeRequest& request, TicketNumber ticket);
  void enqueue(const Charge& charge, const ChargeStatus& status, Instant at);
  SettlementResult::Outcome settle_locally(Settlement settlement, IdempotentWrite write);

  void tick_after(Micros delay);
  void tick();

  EventLoop& loop_;
  FallbackState& shared_;
  std::unique_ptr<RemoteCounters> remote_;
  BacklogFlusher flusher_;
  TicketNumber numbers_ = TicketNumber::of_new_issuer();
  std::optional<WriteBack> write_back_;
  // The timer holds it weakly, since the loop may outlive this object.
  std::shared_ptr<FallbackStore*> self_ = std::make_shared<FallbackStore*>(this);
};

// The last known values have room for many more quotas than there is for names. One that has given
// way among the known quotas gets its name back from the request.
void FallbackStore::recall_quota(const Limit& limit, std::string_view subject) {
  if (!is_quota(limit) || shared_.known.has(subject, limit)) return;
  const ShardedTable& table = shared_.local.table;
  const Counter cached = table.load(table.key_of(subject, limit.counter_id));
  if (cached.state.expires_at > table.now() && is_as_last_shown(cached) &&
      !shared_.backlog.has_pending(subject))
    shared_.known.update(subject, limit, cached, {}, {}, kFullRank, cached.state.at);
}

// What is found goes among the known quotas, from where the subject's next call takes it along.
void FallbackStore::carry_over(const Limit& limit, std::string_view subject,
                               std::string_view former_subject) {
  recall_quota(limit, subject);
  if (!shared_.local.retired.any()) return;
  if (shared_.known.is_former_use_read(subject, limit)) former_subject = {};
  shared_.local.retired.carry_over(limit, subject, former_subject, [&](const CarriedUse& use) {
    shared_.known.add_carried(subject, limit, use);
  });
}

std::shared_ptr<SplitRequest> FallbackStore::split(const ChargeRequest& request) const {
  auto split = std::make_shared<SplitRequest>();
  for (std::size_t position = 0; position < request.charges.size(); ++position) {
    const std::uint32_t partition = remote_->partition_of(request.charges[position].subject);
    auto part = std::ranges::find(split->parts, partition, &RequestPart::partition);
    if (part == split->parts.end()) part = split->parts.insert(part, {.partition = partition});
    part->add(request, position);
  }
  split->unanswered = split->parts.size();
  return split;
}

void FallbackStore::charge(const ChargeRequest& request, Charged done) {
  ChargeResult result;
  if (!request.idempotency_key.empty()) result.ticket = numbers_.next();
  if (request.charges.empty()) shared_.local.charge(request, result);
  if (request.charges.empty() || find_refusal(shared_.local.table, request, result))
    return done(result);
  for (const Charge& charge : request.charges)
    carry_over(*charge.limit, charge.subject, charge.former_subject);
  send(request, result.ticket, shared_.next_deadline(), std::move(done));
}

void FallbackStore::send(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
                         Charged done) {
  bool has_one_subject = true;
  Instant sent_at;
  for (const Charge& charge : request.charges) {
    if (charge.limit->algorithm == Algorithm::kConcurrency) sent_at = shared_.local.now();
    flusher_.flush_subject(charge.subject, deadline);
    has_one_subject = has_one_subject && charge.subject == request.charges.front().subject;
  }
  if (!has_one_subject && remote_->is_partitioned()) {
    const auto pending = split(request);
    for (RequestPart& part : pending->parts) {
      auto answered = [this, &request, ticket, deadline, sent_at, pending, &part, done](
                          RemoteOutcome outcome, const ChargeResult& result) {
        if (outcome == RemoteOutcome::kUnknown) free_unanswered_slots(part.request, sent_at);
        part.outcome = outcome;
        part.result = result;
        if (--pending->unanswered == 0)
          finish(request, join(request, ticket, pending->parts), deadline, done);
      };
      ask_remote(part.request, ticket, deadline, std::move(answered));
    }
    return;
  }
  auto answered = [this, &request, ticket, deadline, sent_at, done = std::move(done)](
                      RemoteOutcome outcome, const ChargeResult& result) {
    if (outcome == RemoteOutcome::kRepartitioned) return send(request, ticket, deadline, done);
    if (outcome == RemoteOutcome::kDone) {
      remember_idempotency_key(request, result);
      return finish(request, result, deadline, done);
    }
    if (outcome == RemoteOutcome::kUnknown) free_unanswered_slots(request, sent_at);
    const ChargeResult local = decide_locally(request, ticket);
    // One that may have run is not sent again: it is never charged twice.
    if (outcome == RemoteOutcome::kNotRun && !local.repeated) {
      for (std::size_t index = 0; index < request.charges.size(); ++index)
        enqueue(request.charges[index], local.statuses[index], local.at);
      if (local.admitted) shared_.repeats.note_admitted(request, local.at);
    }
    finish(request, local, deadline, done);
  };
  ask_remote(request, ticket, deadline, std::move(answered));
}

void FallbackStore::finish(const ChargeRequest& request, const ChargeResult& result,
                           Deadline deadline, const Charged& done) {
  if (!result.repeated || !request.wants_ticket || request.dry_run) return done(result);
  auto looked_up = [this, &request, result = result, deadline, done = done](RemoteOutcome outcome) {
    if (outcome != RemoteOutcome::kSettledByAnother) return done(result);
    const auto next = std::make_shared<ChargeRequest>(successor_of(request, result.ticket));
    send(*next, numbers_.next(), deadline,
         [next, done](const ChargeResult& afresh) { done(afresh); });
  };
  if (shared_.local.tickets.is_settled(result.ticket))
    return looked_up(RemoteOutcome::kSettledByAnother);
  if (result.degraded) return done(result);
  remote_->find_settlement(result.ticket, deadline, std::move(looked_up));
}

// Each part was charged on its own, and is refunded if another refuses.
ChargeResult FallbackStore::join(const ChargeRequest& request, TicketNumber ticket,
                                 std::vector<RequestPart>& parts) {
  ChargeResult whole{.admitted = true, .repeated = true, .ticket = ticket};
  RequestPart local;
  std::vector<RequestPart*> decided;
  for (RequestPart& part : parts) {
    if (part.outcome == RemoteOutcome::kDone) {
      decided.push_back(&part);
      whole.admitted = whole.admitted && part.result.admitted;
    } else {
      for (const std::size_t position : part.positions) local.add(request, position);
    }
  }
  if (!local.positions.empty()) {
    local.request.dry_run = request.dry_run || !whole.admitted;
    local.result = decide_locally(local.request, ticket);
    decided.push_back(&local);
    whole.degraded = true;
    whole.unavailable = local.result.unavailable && whole.admitted;
    whole.admitted = whole.admitted && local.result.admitted;
  }
  for (const RequestPart* part : decided) whole.repeated = whole.repeated && part->result.repeated;
  if (whole.repeated) whole.ticket = decided.front()->result.ticket;
  whole.statuses.resize(request.charges.size());
  for (RequestPart* part : decided) {
    if (!whole.admitted) undo(*part);
    copy_statuses(*part, whole);
  }
  for (const RequestPart& part : parts) {
    if (part.outcome != RemoteOutcome::kNotRun || local.result.repeated) continue;
    for (const std::size_t position : part.positions)
      enqueue(request.charges[position], whole.statuses[position], whole.at);
    if (whole.admitted) shared_.repeats.note_admitted(part.request, local.result.at);
  }
  // decide_locally() has remembered its own.
  if (!whole.degraded) remember_idempotency_key(request, whole);
  return whole;
}

void FallbackStore::undo(RequestPart& part) {
  if (!part.result.admitted || part.result.repeated) return;
  const auto write = flusher_.new_write();
  write->charged_at = part.result.at;
  for (std::size_t index = 0; index < part.positions.size(); ++index) {
    const Charge& charge = part.request.charges[index];
    ChargeStatus& status = part.result.statuses[index];
    if (!status.fits) continue;
    const std::int64_t taken = amount_to_take(charge);
    if (status.receipt != 0)
      write->adjustments.push_back(
          {shared_.limits.keep(*charge.limit), charge.subject, status.receipt, -taken});
    status.remaining = std::min(status.remaining + taken, capacity_of(*charge.limit));
    if (status.remaining == capacity_of(*charge.limit)) status.reset_after = {};
    status.delay = {};
    status.receipt = 0;
  }
  if (part.request.dry_run) return;
  if (!write->adjustments.empty()) flusher_.write_eventually(write);
  // Otherwise a retry would pass this part for free.
  if (!part.request.idempotency_key.empty())
    remote_->forget_idempotency_key(part.request, shared_.next_deadline());
}

// If the store ran the call, or yet runs it, no ticket names the slots that it took. If it did not,
// this may free one early, which is better than to lock a caller out until the limit's timeout.
void FallbackStore::free_unanswered_slots(const ChargeRequest& request, Instant sent_at) {
  if (request.dry_run || sent_at == Instant() || !shared_.backlog.has_room()) return;
  const auto write = flusher_.new_write();
  write->charged_at = sent_at;
  for (const Charge& charge : request.charges) {
    const Limit& limit = *charge.limit;
    if (limit.algorithm != Algorithm::kConcurrency) continue;
    write->adjustments.push_back({shared_.limits.keep(limit), charge.subject,
                                  receipt_of_first_slot_since(limit, sent_at), -1});
    write->expires_at = std::max(write->expires_at, sent_at + limit.period.length);
  }
  if (!write->adjustments.empty()) shared_.backlog.enqueue_write(*write);
}

void FallbackStore::remember_idempotency_key(const ChargeRequest& request,
                                             const ChargeResult& result) {
  if (request.idempotency_key.empty()) return;
  note_idempotency_key({shared_.local.table, std::vector<Charge>(), request.idempotency_key},
                       request, result);
}

ChargeResult FallbackStore::decide_locally(const ChargeRequest& request, TicketNumber ticket) {
  const auto enforced_with = [](const Charge& charge, OnFailure choice) {
    return !charge.limit->shadow && charge.limit->on_failure == choice;
  };
  const bool denies = std::ranges::any_of(request.charges, [&](const Charge& charge) {
    return enforced_with(charge, OnFailure::kDeny);
  });
  ChargeResult result{
      .degraded = true, .unavailable = denies && !request.reported, .ticket = ticket};
  shared_.local.charge(request, result);
  for (std::size_t index = 0; index < request.charges.size(); ++index) {
    if (!enforced_with(request.charges[index], OnFailure::kAllow)) continue;
    ChargeStatus& status = result.statuses[index];
    status.fits = status.satisfiable = true;
    status.retry_after = {};
  }
  return result;
}

// Slots are left out: the store could not tell them apart when they are released.
void FallbackStore::enqueue(const Charge& charge, const ChargeStatus& status, Instant at) {
  if (status.receipt != 0 && charge.limit->algorithm != Algorithm::kConcurrency)
    shared_.backlog.enqueue_charge(charge.subject, {charge.limit, charge.amount, at});
}

void FallbackStore::settle(const Settlement& settlement, Settled done) {
  using enum SettlementResult::Outcome;
  // The store may have lost its own record of that.
  if (shared_.local.tickets.is_settled(settlement.ticket)) return done({kAlreadySettled});
  const Deadline deadline = shared_.next_deadline();
  for (const Adjustment& item : settlement.adjustments) {
    carry_over(*item.limit, item.subject, {});
    flusher_.flush_subject(item.subject, deadline);
  }
  const auto write = flusher_.new_write();
  write->ticket = settlement.ticket;
  write->charged_at = settlement.charged_at;
  write->expires_at = settlement.ticket_expires_at + kTicketGrace;
  write->adjustments = settlement.adjustments;
  remote_->write(write, deadline,
                 [this, &settlement, write, done = std::move(done)](RemoteOutcome outcome) {
                   if (!is_answered(outcome))
                     return done({settle_locally(settlement, *write), true});
                   shared_.local.tickets.claim(settlement);
                   done({outcome == RemoteOutcome::kDone ? kApplied : kAlreadySettled});
                 });
}

SettlementResult::Outcome FallbackStore::settle_locally(Settlement settlement,
                                                        IdempotentWrite write) {
  using enum SettlementResult::Outcome;
  if (!shared_.backlog.has_room()) return kUnavailable;
  // The local value may lack a charge made on another host. Its refund must not eat into what was
  // admitted here since, or that would no longer be pending.
  for (Adjustment& item : settlement.adjustments) {
    const std::int64_t pending = shared_.backlog.pending_after(item, settlement.charged_at);
    if (item.change >= 0 || pending == 0) continue;
    item.change = std::clamp<std::int64_t>(
        pending - shared_.local.in_use(*item.limit, item.subject), item.change, 0);
  }
  if (shared_.local.settle(settlement) != kApplied) return kAlreadySettled;
  for (Adjustment& item : write.adjustments) {
    if (item.change < 0) item.change = shared_.backlog.cancel_charge(item, settlement.charged_at);
  }
  shared_.backlog.enqueue_write(std::move(write));
  return kApplied;
}

void FallbackStore::reset(const ChargeRequest& request, Emptied done) {
  if (request.charges.empty()) return done(true);
  for (const Charge& charge : request.charges) carry_over(*charge.limit, charge.subject, {});
  const auto pending = split(request);
  for (RequestPart& part : pending->parts) {
    auto answered = [this, &request, pending, &part, done](RemoteOutcome outcome) {
      part.outcome = outcome;
      if (outcome == RemoteOutcome::kDone) {
        shared_.local.reset(part.request);
        for (const Charge& charge : part.request.charges)
          shared_.backlog.forget_charge(charge.subject, *charge.limit);
      }
      if (--pending->unanswered > 0) return;
      if (outcome == RemoteOutcome::kRepartitioned && pending->parts.size() == 1 &&
          split(request)->unanswered > 1)
        return reset(request, done);
      done(std::ranges::all_of(pending->parts, is_answered, &RequestPart::outcome));
    };
    remote_->reset(part.request, shared_.next_deadline(), std::move(answered));
  }
}

void FallbackStore::tick_after(Micros delay) {
  loop_.after(delay, [weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->tick();
  });
}

void FallbackStore::tick() {
  tick_after(kTickInterval);
  const auto [up, failure] = remote_->poll();
  if (!up && !failure.empty()) shared_.health.note_failure(failure);
  if (shared_.health.suspended()) {
    // No probe may be written, so a connection has to do as the sign that the store is back.
    if (up) shared_.health.note_probe_passed();
    return;
  }
  if (shared_.health.claim_probe()) {
    const auto probe = flusher_.new_write();
    probe->expires_at = shared_.local.now() + kProbeLife;
    remote_->write(probe, shared_.next_deadline(), [this](RemoteOutcome outcome) {
      if (outcome == RemoteOutcome::kDone) shared_.health.note_probe_passed();
    });
  }
  flusher_.flush_all();
  if (write_back_) write_back_->tick();
}

}  // namespace

std::unique_ptr<CounterStore> make_fallback_store(EventLoop& loop, FallbackState& shared,
                                                  std::unique_ptr<RemoteCounters> remote) {
  return std::make_unique<FallbackStore>(loop, shared, std::move(remote));
}

}  // namespace headgate
