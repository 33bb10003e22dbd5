// The part of ScriptCall that repeats the script's steps on the values that it returned.

#include <algorithm>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "counters/packing.hpp"
#include "counters/redis/script_call.hpp"

namespace headgate {
namespace {

// These follow operations.lua.
enum ReplyElement : std::uint8_t {
  kNow,
  kOutcomes,
  kEarlier,
  kWrittenBack,
  kRedisTime,
  kLoneSum,
  kElements
};
constexpr std::int64_t kAlreadyApplied = 0;
constexpr std::int64_t kMarkedByAnother = -1;
constexpr std::size_t kRepeatMarkerHeadBytes = 9;

void copy_ticket_from_marker(std::string_view marker, ChargeResult& repeat) {
  const std::size_t values = 1 + repeat.statuses.size();
  if (marker.size() != kRepeatMarkerHeadBytes + sizeof(TicketNumber) + values * sizeof(double))
    return;
  marker.remove_prefix(kRepeatMarkerHeadBytes);
  repeat.charged_at = unpack_instant(marker);
  repeat.ticket = {unpack<std::uint64_t>(marker), unpack<std::uint64_t>(marker)};
  for (auto& status : std::views::reverse(repeat.statuses)) status.receipt = unpack_number(marker);
}

}  // namespace

ScriptCall::LoadedCounter& ScriptCall::Subject::counter_for(std::uint64_t id) {
  const auto found = std::ranges::find(counters, id, &LoadedCounter::id);
  return found != counters.end() ? *found : counters.emplace_back(LoadedCounter{id});
}

CounterState ScriptCall::Subject::history_of(const Limit& limit, Instant now) const {
  const auto found = std::ranges::find(counters, history_id(limit.counter_id), &LoadedCounter::id);
  if (found == counters.end() || found->counter.state.expires_at <= now) return {};
  return found->counter.state;
}

// That a counter was emptied is worth writing back too, or another host's older snapshot would win.
Counter ScriptCall::Subject::snapshot_of(const LoadedCounter& loaded, Instant now) const {
  if (loaded.counter.state.expires_at > now) return loaded.counter;
  const CounterState history = history_of(*loaded.limit, now);
  return {.state{.expires_at = std::max(history.expires_at, loaded.earlier_expiry),
                 .at = std::max(history.at, loaded.counter.state.at),
                 .created_at = history.created_at}};
}

void ScriptCall::replay(const redis::Reply& reply, RedisState& shared) {
  const auto has_outcome = [](const Step& step) { return step.outcome.has_value(); };
  if (reply.elements.size() != kElements ||
      std::ssize(reply.elements[kOutcomes].elements) !=
          std::ranges::count_if(steps_, has_outcome) ||
      reply.elements[kEarlier].elements.size() != subjects_.size() + marker_positions_.size())
    throw std::runtime_error("the reply to the counters' script has an unknown shape");
  const Instant now{Micros(reply.elements[kNow].integer)};
  const std::vector<redis::Reply>& outcomes = reply.elements[kOutcomes].elements;

  for (Subject& subject : subjects_) {
    const std::string& value = reply.elements[kEarlier].elements[subject.key].text;
    for (StoredCounter& stored : parse_stored_subject(value)) {
      const Instant expires_at = stored.counter.state.expires_at;
      subject.counters.push_back({stored.id, std::move(stored.counter), expires_at});
    }
  }

  // A merged charge ran at its step, ahead of those that came between.
  std::vector<Waiter*> in_order;
  in_order.reserve(waiters_.size());
  for (Waiter& waiter : waiters_) in_order.push_back(&waiter);
  if (steps_.size() < waiters_.size()) std::ranges::stable_sort(in_order, {}, &Waiter::step);
  for (Waiter* waiter : in_order) {
    const std::optional<Position> place = steps_[waiter->step].outcome;
    const redis::Reply& outcome = place ? outcomes[*place] : reply.elements[kLoneSum];
    switch (waiter->operation.verb) {
      case RedisOperation::Verb::kCharge:
        replay_charge(*waiter, outcome, now);
        break;
      case RedisOperation::Verb::kAdjust:
        replay_adjustments(*waiter, outcome.integer, now);
        break;
      case RedisOperation::Verb::kReset:
        replay_reset(*waiter, now);
        break;
      case RedisOperation::Verb::kVerify:
      case RedisOperation::Verb::kMarkSettled:
        steps_[waiter->step].admitted = 1;
        break;
    }
  }
  check_outcomes(reply);

  for (Subject& subject : subjects_) update_caches(subject, shared, now);
  if (const std::int64_t lacked = reply.elements[kWrittenBack].integer; lacked > 0)
    shared.fallback.written_back += static_cast<std::uint64_t>(lacked);
  shared.clock.observe(Instant(Micros(reply.elements[kRedisTime].integer)));
}

void ScriptCall::check_outcomes(const redis::Reply& reply) const {
  bool agree = true;
  std::int64_t lone_sum = 0;
  for (const Step& step : steps_) {
    if (step.outcome) {
      agree = agree && step.admitted == reply.elements[kOutcomes].elements[*step.outcome].integer;
    } else if (step.only_subject) {
      lone_sum += (subjects_[*step.only_subject].key + 1) * step.admitted;
    }
  }
  if (!agree || lone_sum != reply.elements[kLoneSum].integer)
    throw std::runtime_error("Redis and this host disagree about a counter");
}

void ScriptCall::update_caches(Subject& subject, RedisState& shared, Instant now) {
  for (const KnownQuota& sent : subject.known) {
    LoadedCounter& loaded = subject.counter_for(sent.limit->counter_id);
    if (loaded.limit == nullptr) loaded.limit = sent.limit;
  }
  const bool has_pending = shared.fallback.backlog.has_pending(subject.name);
  for (LoadedCounter& loaded : subject.counters) {
    if (loaded.limit == nullptr) continue;
    const Limit& limit = *loaded.limit;
    if (is_quota(limit)) {
      std::span<const CarriedUse> confirmed;
      for (const KnownQuota& sent : subject.known) {
        if (sent.limit->counter_id == loaded.id) confirmed = sent.carried;
      }
      const Counter snapshot = subject.snapshot_of(loaded, now);
      const Rank rank = rank_of(limit, LiveCounter(limit, loaded.counter, now).in_use());
      const bool is_latest = shared.fallback.known.update(
          subject.name, limit, snapshot, subject.history_of(limit, now), confirmed, rank, now);
      if (!is_latest && loaded.update == CacheUpdate::kCharged) continue;
    }
    update_cache(shared.fallback.local.table, limit, subject.name, loaded.counter, loaded.update,
                 has_pending, now);
  }
}

void ScriptCall::replay_charge(Waiter& waiter, const redis::Reply& outcome, Instant now) {
  const ChargeRequest& request = *waiter.operation.request;
  const std::vector<Charge>& charges = request.charges;
  // Adding a counter moves the others, so all are added before any is pointed to.
  for (std::size_t index = 0; index < charges.size(); ++index)
    counter_of(waiter.subjects[index], *charges[index].limit);
  boost::container::small_vector<Counter*, 6> counters;
  for (std::size_t index = 0; index < charges.size(); ++index)
    counters.push_back(&counter_of(waiter.subjects[index], *charges[index].limit).counter);

  ChargeResult& result = waiter.result;
  result.ticket = waiter.operation.ticket;
  result.repeated = outcome.kind == redis::Reply::Kind::kText;
  apply_charges(request, {counters.data(), counters.size()}, now, result);
  if (result.repeated && !request.dry_run) copy_ticket_from_marker(outcome.text, result);

  const bool only_read = request.dry_run || result.repeated;
  if (result.admitted && !only_read) ++steps_[waiter.step].admitted;
  for (std::size_t index = 0; index < charges.size(); ++index) {
    const Limit& limit = *charges[index].limit;
    if (only_read && !is_quota(limit)) continue;
    LoadedCounter& loaded = counter_of(waiter.subjects[index], limit);
    loaded.limit = &limit;
    if (!only_read && !result.statuses[index].fits && !limit.shadow)
      loaded.update = CacheUpdate::kRefused;
  }
}

void ScriptCall::replay_adjustments(Waiter& waiter, std::int64_t outcome, Instant now) {
  steps_[waiter.step].admitted = outcome;
  if (outcome == kMarkedByAnother) waiter.outcome = RemoteOutcome::kSettledByAnother;
  if (outcome == kMarkedByAnother || outcome == kAlreadyApplied) return;
  const Position* position = waiter.subjects.data();
  for (const Adjustment& adjustment : waiter.operation.adjustments) {
    Subject& subject = subjects_[*position++];
    const Instant reset_at = subject.history_of(*adjustment.limit, now).created_at;
    if (is_refund(adjustment) && reset_at > kCreatedUndated &&
        reset_at >= waiter.operation.write->charged_at)
      continue;
    LoadedCounter& loaded = subject.counter_for(adjustment.limit->counter_id);
    apply_adjustment(adjustment, loaded.counter, now);
    loaded.limit = adjustment.limit;
    if (adjustment.change < 0) loaded.update = CacheUpdate::kRelieved;
  }
}

void ScriptCall::replay_reset(Waiter& waiter, Instant now) {
  steps_[waiter.step].admitted = 1;
  const Position* position = waiter.subjects.data();
  for (const Charge& charge : waiter.operation.request->charges) {
    Subject& subject = subjects_[*position++];
    // The script keeps it for longer, which the next reply shows.
    subject.counter_for(history_id(charge.limit->counter_id)).counter = {
        .state{.expires_at = now + Micros(1), .at = now, .created_at = now}};
    LoadedCounter& loaded = subject.counter_for(charge.limit->counter_id);
    loaded.counter = {};
    loaded.limit = charge.limit;
    loaded.update = CacheUpdate::kRelieved;
  }
}

}  // namespace headgate
