#include "counters/redis/redis_counters.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "counters/redis/batcher.hpp"
#include "counters/redis/eviction_policy.hpp"
#include "counters/redis/moved_quotas.hpp"
#include "counters/stored_subject.hpp"

namespace headgate {
namespace {

// As TICKET_MARKER_LIFE in operations.lua.
constexpr const char* kSettledMarkerSeconds = "60";

// As set_bit() there.
bool has_ticket_bit(std::string_view bitmap, const TicketNumber& ticket) {
  const std::uint64_t index = ticket.serial % RedisKeys::kTicketsPerBitmap;
  const std::size_t place = sizeof(double) + index / 8;
  return place < bitmap.size() && (static_cast<unsigned char>(bitmap[place]) >> index % 8 & 1) != 0;
}

const Counter* counter_in(const StoredSubject& records, std::uint64_t id) {
  const auto found = std::ranges::find(records, id, &StoredCounter::id);
  return found != records.end() ? &found->counter : nullptr;
}

Micros time_left(Deadline deadline) {
  return std::chrono::floor<Micros>(deadline - std::chrono::steady_clock::now());
}

class RedisCounters final : public RemoteCounters {
 public:
  RedisCounters(EventLoop& loop, RedisState& shared)
      : shared_(shared), keys_(shared.keys), batcher_(loop, shared) {
    if (shared.has_poller.exchange(true)) return;
    policy_check_.emplace(batcher_.client(), shared.fallback.health);
    moved_quotas_.emplace(batcher_.client(), shared);
  }
  ~RedisCounters() override {
    if (policy_check_) shared_.has_poller = false;
  }

  [[nodiscard]] bool is_partitioned() const override { return keys_.clustered(); }
  [[nodiscard]] std::uint32_t partition_of(std::string_view subject) const override {
    return keys_.slot_of_subject(subject);
  }
  [[nodiscard]] bool is_down(std::string_view subject) const override {
    return batcher_.client().down(keys_.slot_of_subject(subject));
  }
  Connection poll() override {
    if (policy_check_) policy_check_->tick();
    if (moved_quotas_) moved_quotas_->tick();
    return {batcher_.client().up(), batcher_.client().last_failure()};
  }

  void charge(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
              Charged done) override;
  void forget_idempotency_key(const ChargeRequest& request, Deadline deadline) override {
    static const ChargeRequest nothing{.wants_ticket = false};
    submit(request.charges.front().subject, deadline,
           {.verb = Verb::kReset, .request = &nothing, .marker_key = idempotency_marker(request)},
           [](RemoteOutcome) {});
  }
  void reset(const ChargeRequest& request, Deadline deadline, Done done) override {
    submit(request.charges.front().subject, deadline, {.verb = Verb::kReset, .request = &request},
           std::move(done));
  }
  void write(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline, Done done) override;
  void find_settlement(const TicketNumber& ticket, Deadline deadline, Done done) override {
    const std::string key = keys_.marker(MarkerKind::kTicket, ticket.id(), {});
    batcher_.client().command(
        key, {"GET", key}, time_left(deadline),
        [done = std::move(done)](const redis::Reply& reply) {
          if (reply.failed()) return done(RemoteOutcome::kNotRun);
          done(reply.text.empty() ? RemoteOutcome::kDone : RemoteOutcome::kSettledByAnother);
        });
  }
  void verify(std::string_view subject, Deadline deadline, Done done) override {
    submit(subject, deadline, {.verb = Verb::kVerify, .subject = subject}, std::move(done));
  }

 private:
  using Verb = RedisOperation::Verb;

  void submit(std::string_view subject, Deadline deadline, RedisOperation operation) {
    batcher_.submit(keys_.slot_of_subject(subject), std::move(operation), deadline);
  }
  void submit(std::string_view subject, Deadline deadline, RedisOperation operation, Done done) {
    operation.done = [done = std::move(done)](RemoteOutcome outcome, const ChargeResult&) {
      done(outcome);
    };
    submit(subject, deadline, std::move(operation));
  }
  [[nodiscard]] std::string idempotency_marker(const ChargeRequest& request) const {
    if (request.idempotency_key.empty()) return {};
    return keys_.marker(MarkerKind::kRepeat, request.idempotency_key,
                        request.charges.front().subject);
  }
  // A counter from which a charge's quota has yet to take over.
  struct FormerCounter {
    const Charge* charge = nullptr;
    std::string subject;
    std::optional<RetiredQuotas::OldCounter> renamed;  // otherwise it is release 0.1.0's
  };
  [[nodiscard]] std::vector<FormerCounter> unread_former_counters(
      const ChargeRequest& request) const;
  void take_former_use(const FormerCounter& former, std::string_view value);
  void adjust(const std::shared_ptr<IdempotentWrite>& write,
              std::span<const Adjustment> adjustments, std::string marker_key, Deadline deadline,
              Done done);
  void adjust_by_slot(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline, Done done);
  // Visits the adjustments of each slot, with the key of their marker.
  void for_each_slot(
      IdempotentWrite& write,
      const std::function<void(std::span<const Adjustment>, const std::string&)>& visit) const;
  void settle_across_slots(const std::shared_ptr<IdempotentWrite>& write,
                           const std::string& marker_key, Deadline deadline, Done done);
  void replace_markers_with_bit(const std::shared_ptr<IdempotentWrite>& write,
                                const std::string& marker_key);
  void shorten_marker(const std::string& key);

  RedisState& shared_;
  const RedisKeys& keys_;
  Batcher batcher_;
  std::optional<EvictionPolicyCheck> policy_check_;
  std::optional<MovedQuotasReader> moved_quotas_;
};

// Former counters are read first: once for each quota and host, for as long as the quota is in use.
void RedisCounters::charge(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
                           Charged done) {
  struct Waiting {
    RedisOperation operation;
    std::vector<FormerCounter> formers;
    std::size_t unanswered = formers.size();
    bool all_read = true;
  };
  RedisOperation operation{.request = &request,
                           .ticket = ticket,
                           .marker_key = idempotency_marker(request),
                           .done = std::move(done)};
  const std::string& subject = request.charges.front().subject;
  std::vector<FormerCounter> formers = unread_former_counters(request);
  if (formers.empty()) return submit(subject, deadline, std::move(operation));

  const auto waiting = std::make_shared<Waiting>(Waiting{std::move(operation), std::move(formers)});
  for (const FormerCounter& former : waiting->formers) {
    const std::string key = keys_.subject(former.subject);
    auto replied = [this, &former, &subject, deadline, waiting](const redis::Reply& reply) {
      if (!reply.failed()) take_former_use(former, reply.text);
      waiting->all_read = waiting->all_read && !reply.failed();
      if (--waiting->unanswered > 0) return;
      for (const FormerCounter& each : waiting->formers) {
        if (waiting->all_read)
          shared_.fallback.known.note_former_use_read(each.charge->subject, *each.charge->limit);
      }
      submit(subject, deadline, std::move(waiting->operation));
    };
    batcher_.client().command(key, {"GET", key}, time_left(deadline), std::move(replied));
  }
}

std::vector<RedisCounters::FormerCounter> RedisCounters::unread_former_counters(
    const ChargeRequest& request) const {
  const FallbackState& fallback = shared_.fallback;
  std::vector<FormerCounter> formers;
  for (const Charge& charge : request.charges) {
    const bool may_have_any = !charge.former_subject.empty() || fallback.local.retired.any();
    if (!may_have_any || !is_quota(*charge.limit) || fallback.health.suspended() ||
        fallback.known.is_former_use_read(charge.subject, *charge.limit))
      continue;
    if (!charge.former_subject.empty()) formers.push_back({&charge, charge.former_subject});
    for (const auto& old : fallback.local.retired.old_counters(*charge.limit, charge.subject))
      formers.push_back({&charge, old.subject, old});
  }
  return formers;
}

void RedisCounters::take_former_use(const FormerCounter& former, std::string_view value) {
  const Charge& charge = *former.charge;
  const StoredSubject records = parse_stored_subject(value);
  const auto live = [now = shared_.clock.now()](const Counter* use) {
    return use != nullptr && use->state.expires_at > now;
  };
  const auto& renamed = former.renamed;
  const std::uint64_t id = charge.limit->counter_id;
  // A host may hold the use from before the old name's last reset.
  if (const Counter* history = renamed ? counter_in(records, history_id(renamed->id)) : nullptr;
      history != nullptr && live(history) && history->state.created_at > kCreatedUndated) {
    const Instant reset_at = history->state.created_at;
    shared_.fallback.known.add_carried(charge.subject, *charge.limit,
                                       {snapshot_of_reset(reset_at, history->state.expires_at),
                                        CarriedUse::Origin::kRedis, reset_at});
  }
  const Counter* use = renamed ? counter_in(records, renamed->id) : former_use_in(records, id);
  if (!live(use) || (renamed && !renamed->carries_over(use->state, live(counter_in(records, id)))))
    return;
  const auto origin = renamed ? CarriedUse::Origin::kOldName : CarriedUse::Origin::kRedis;
  shared_.fallback.known.add_carried(charge.subject, *charge.limit, {*use, origin, use->state.at});
}

void RedisCounters::write(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline,
                          Done done) {
  auto finished = [this, write, deadline, done = std::move(done)](RemoteOutcome outcome) {
    if (outcome == RemoteOutcome::kRepartitioned) return this->write(write, deadline, done);
    done(outcome);
  };
  if (!write->ticket && !write->adjustments.empty())
    return adjust_by_slot(write, deadline, std::move(finished));
  std::string marker_key = write->ticket
                               ? keys_.marker(MarkerKind::kTicket, write->ticket->id(), {})
                               : keys_.marker(MarkerKind::kWrite, write->id, {});
  if (write->ticket && keys_.clustered())
    return settle_across_slots(write, marker_key, deadline, std::move(finished));
  adjust(write, write->adjustments, std::move(marker_key), deadline, std::move(finished));
}

// The ticket's marker, its bit and its subjects all lie in slots of their own. The marker claims
// the ticket for this write, however often that has to be sent. The bit is set once all of it has
// been applied, and only then do the markers give way to it.
void RedisCounters::settle_across_slots(const std::shared_ptr<IdempotentWrite>& write,
                                        const std::string& marker_key, Deadline deadline,
                                        Done done) {
  struct Claim {
    std::size_t unanswered = 2;
    RemoteOutcome worst = RemoteOutcome::kDone;
    bool has_bit = false;
  };
  const auto claim = std::make_shared<Claim>();
  const auto answered = [this, write, marker_key, deadline, claim,
                         done = std::move(done)](RemoteOutcome outcome) {
    claim->worst = std::max(claim->worst, outcome);
    if (--claim->unanswered > 0) return;
    if (claim->has_bit) {
      shorten_marker(marker_key);
      return done(RemoteOutcome::kSettledByAnother);
    }
    if (claim->worst != RemoteOutcome::kDone) return done(claim->worst);
    const auto applied = [this, write, marker_key, done](RemoteOutcome last) {
      if (last == RemoteOutcome::kDone) replace_markers_with_bit(write, marker_key);
      done(last);
    };
    if (write->adjustments.empty()) return applied(RemoteOutcome::kDone);
    adjust_by_slot(write, deadline, applied);
  };
  // Both may go at once, since a marker outlasts the setting of its bit by a minute.
  adjust(write, {}, marker_key, deadline, answered);
  const std::string bitmap = keys_.ticket_bitmap(*write->ticket);
  batcher_.client().command(bitmap, {"GET", bitmap}, time_left(deadline),
                            [write, claim, answered](const redis::Reply& reply) {
                              if (reply.failed()) return answered(RemoteOutcome::kNotRun);
                              claim->has_bit = has_ticket_bit(reply.text, *write->ticket);
                              answered(RemoteOutcome::kDone);
                            });
}

// Nobody waits for this. If it fails, the markers stay for the ticket's life and do the bit's work.
void RedisCounters::replace_markers_with_bit(const std::shared_ptr<IdempotentWrite>& write,
                                             const std::string& marker_key) {
  const auto marked = [this, write, marker_key](RemoteOutcome outcome, const ChargeResult&) {
    if (outcome != RemoteOutcome::kDone) return;
    shorten_marker(marker_key);
    for_each_slot(*write, [this](std::span<const Adjustment>, const std::string& key) {
      shorten_marker(key);
    });
  };
  const std::string bitmap = keys_.ticket_bitmap(*write->ticket);
  batcher_.submit(keys_.slot_of_key(bitmap),
                  {.verb = Verb::kMarkSettled,
                   .write = write.get(),
                   .marker_key = bitmap,
                   .ticket_bitmap_key = bitmap,
                   .done = marked},
                  shared_.fallback.next_deadline());
}

void RedisCounters::shorten_marker(const std::string& key) {
  if (shared_.fallback.health.suspended()) return;
  batcher_.client().command(key, {"EXPIRE", key, kSettledMarkerSeconds},
                            shared_.fallback.policy.timeout, [](const redis::Reply&) {});
}

void RedisCounters::adjust(const std::shared_ptr<IdempotentWrite>& write,
                           std::span<const Adjustment> adjustments, std::string marker_key,
                           Deadline deadline, Done done) {
  const std::uint16_t slot = keys_.slot_of_key(marker_key);
  const bool has_bit = write->ticket && !keys_.clustered();
  batcher_.submit(slot,
                  {.verb = Verb::kAdjust,
                   .write = write.get(),
                   .adjustments = adjustments,
                   .marker_key = std::move(marker_key),
                   .ticket_bitmap_key = has_bit ? keys_.ticket_bitmap(*write->ticket) : "",
                   .done = [write, done = std::move(done)](RemoteOutcome outcome,
                                                           const ChargeResult&) { done(outcome); }},
                  deadline);
}

void RedisCounters::adjust_by_slot(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline,
                                   Done done) {
  struct Progress {
    Done done;
    std::size_t unanswered = 0;
    RemoteOutcome worst = RemoteOutcome::kDone;
  };
  const auto progress = std::make_shared<Progress>(Progress{std::move(done)});
  const auto answered = [progress](RemoteOutcome outcome) {
    progress->worst = std::max(progress->worst, outcome);
    if (--progress->unanswered == 0) progress->done(progress->worst);
  };
  for_each_slot(*write, [&](std::span<const Adjustment> part, const std::string& marker_key) {
    ++progress->unanswered;
    adjust(write, part, marker_key, deadline, answered);
  });
}

void RedisCounters::for_each_slot(
    IdempotentWrite& write,
    const std::function<void(std::span<const Adjustment>, const std::string&)>& visit) const {
  const auto slot_of = [this](const Adjustment& item) {
    return keys_.slot_of_subject(item.subject);
  };
  // Stable, so that every attempt names the same markers.
  std::ranges::stable_sort(write.adjustments, {}, slot_of);
  for (std::span<const Adjustment> rest = write.adjustments; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, slot_of(rest.front()), {}, slot_of);
    visit({rest.begin(), end}, keys_.marker(MarkerKind::kWrite, write.id, rest.front().subject));
    rest = {end, rest.end()};
  }
}

}  // namespace

std::unique_ptr<RemoteCounters> connect_to_redis(EventLoop& loop, RedisState& shared) {
  return std::make_unique<RedisCounters>(loop, shared);
}

}  // namespace headgate
