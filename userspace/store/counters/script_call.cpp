#include "store/counters/script_call.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "limits/algorithms.hpp"
#include "store/counters/packing.hpp"

namespace headgate {
namespace {

// Redis serves nobody else during a script. This keeps one to about a millisecond.
constexpr std::size_t kMaxOperationsPerCall = 128;
constexpr std::size_t kMaxKeysPerCall = 256;

// These follow operations.lua.
constexpr std::size_t kTimesOffset = 1;
constexpr std::size_t kHeadBytes = 7;
constexpr std::int64_t kReported = -1;
constexpr std::int64_t kAlreadyApplied = 0;
constexpr std::int64_t kMarkedByAnother = -1;

std::uint8_t script_kind_of(const Limit& limit) {
  switch (limit.algorithm) {
    case Algorithm::kFixedWindow:
      return limit.period.calendar_month ? 2 : 0;
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket:
      return 1;
    case Algorithm::kSlidingWindow:
      return 3;
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      break;
  }
  return 4;
}

std::int64_t condition_of(const Charge& charge, const Transaction& transaction) {
  if (transaction.reported) return kReported;
  if (!has_max_delay(charge, transaction)) return 0;
  return std::clamp(*transaction.max_delay, Micros(), kLongestWait).count() + 1;
}

}  // namespace

const redis::Script& ScriptCall::script() {
  static const redis::Script instance(
#include "counters_script.inc"
  );
  return instance;
}

bool ScriptCall::full() const {
  return waiters_.size() >= kMaxOperationsPerCall || keys_.size() >= kMaxKeysPerCall;
}

void ScriptCall::add(RedisOperation operation, const RedisKeys& names) {
  Waiter& waiter = waiters_.emplace_back(Waiter{.operation = std::move(operation)});
  const RedisOperation& added = waiter.operation;
  const std::size_t offset = program_.size();
  const bool charging = added.verb == RedisOperation::Verb::kCharge;
  const std::uint16_t times = charging && added.transaction->dry_run ? 0 : 1;
  bool mergeable = charging && times == 1 && added.marker_key.empty();
  if (added.verb == RedisOperation::Verb::kAdjust) {
    add_head(added, times, added.adjustments.size());
    for (const Adjustment& item : added.adjustments) {
      const bool frees_slot = item.limit->algorithm == Algorithm::kConcurrency;
      add_item(waiter, *item.limit, item.subject, frees_slot ? -1 : item.change, item.receipt,
               names);
    }
  } else {
    add_head(added, times, added.transaction->charges.size());
    for (const Charge& item : added.transaction->charges) {
      const std::int64_t condition = condition_of(item, *added.transaction);
      mergeable = mergeable && condition == 0;
      add_item(waiter, *item.limit, item.subject, amount_to_take(item), condition, names);
    }
  }
  if (mergeable && merge_last_step(waiter, offset)) return;
  waiter.step = static_cast<Position>(steps_.size());
  steps_.push_back({.offset = offset, .times = times});
  if (!charging) first_mergeable_step_ = steps_.size();
}

void ScriptCall::add_head(const RedisOperation& operation, std::uint16_t times,
                          std::size_t item_count) {
  const bool marked = !operation.marker_key.empty();
  pack(program_, operation.verb);
  pack(program_, times);
  pack<Position>(program_, marked ? position_of_marker(operation.marker_key) + 1 : 0);
  pack(program_, static_cast<std::uint16_t>(item_count));
  if (!marked) return;
  if (operation.verb == RedisOperation::Verb::kCharge) {
    pack_figure(program_, kRepeatWindow.count());
  } else {
    pack_instant(program_, operation.marker_expires_at);
  }
  pack(program_, static_cast<std::uint16_t>(operation.sender.size()));
  program_ += operation.sender;
}

void ScriptCall::add_item(Waiter& waiter, const Limit& limit, std::string_view subject,
                          std::int64_t amount, std::int64_t receipt, const RedisKeys& names) {
  const bool same_subject =
      !waiter.subjects.empty() && subjects_[waiter.subjects.back()].name == subject;
  const Position position =
      same_subject ? waiter.subjects.back() : position_of_subject(subject, names);
  waiter.subjects.push_back(position);
  // Lua counts from 1.
  pack<Position>(program_, subjects_[position].key + 1);
  pack<Position>(program_, position_of_limit(limit) + 1);
  pack_figure(program_, amount);
  pack_figure(program_, receipt);
}

bool ScriptCall::merge_last_step(Waiter& waiter, std::size_t offset) {
  Position& candidate = subjects_[waiter.subjects.front()].mergeable_step;
  if (candidate != kNoStep && candidate >= first_mergeable_step_) {
    Step& step = steps_[candidate];
    // From the number of items on.
    const std::size_t skipped = kHeadBytes - sizeof(std::uint16_t);
    const std::string_view items = std::string_view(program_).substr(offset + skipped);
    if (std::string_view(program_).substr(step.offset + skipped).starts_with(items)) {
      ++step.times;
      std::memcpy(&program_[step.offset + kTimesOffset], &step.times, sizeof step.times);
      program_.resize(offset);
      waiter.step = candidate;
      return true;
    }
  }
  candidate = static_cast<Position>(steps_.size());
  return false;
}

ScriptCall::Position ScriptCall::position_of_subject(std::string_view name,
                                                     const RedisKeys& names) {
  const auto [found, added] =
      subject_positions_.try_emplace(name, static_cast<Position>(subjects_.size()));
  if (added) {
    subjects_.push_back({.name = name, .key = static_cast<Position>(keys_.size())});
    keys_.push_back(names.subject(name));
  }
  return found->second;
}

ScriptCall::Position ScriptCall::position_of_marker(const std::string& key) {
  const auto [found, added] =
      marker_positions_.try_emplace(key, static_cast<Position>(keys_.size()));
  if (added) keys_.push_back(key);
  return found->second;
}

ScriptCall::Position ScriptCall::position_of_limit(const Limit& limit) {
  const auto position = std::ranges::find(limits_, &limit) - limits_.begin();
  if (position == std::ssize(limits_)) limits_.push_back(&limit);
  return static_cast<Position>(position);
}

std::vector<std::string> ScriptCall::take_arguments() {
  std::vector<std::string> arguments(2);
  for (const Limit* limit : limits_) {
    pack(arguments[0], limit->counter_id);
    pack(arguments[0], script_kind_of(*limit));
    pack(arguments[0], limit->shadow);
    pack_figure(arguments[0], limit->count);
    pack_figure(arguments[0], capacity_of(*limit));
    pack_figure(arguments[0], limit->period.length.count());
  }
  arguments[1] = std::move(program_);
  return arguments;
}

Instant ScriptCall::replay(const redis::Reply& reply, MemoryCounters& local,
                           const Backlog& backlog) {
  if (reply.elements.size() != 3 || reply.elements[1].elements.size() != steps_.size() ||
      reply.elements[2].elements.size() != subjects_.size() + marker_positions_.size())
    throw std::runtime_error("the reply to the counters' script has an unknown shape");
  const Instant now{Micros(reply.elements[0].integer)};
  const std::vector<redis::Reply>& outcomes = reply.elements[1].elements;

  for (Subject& subject : subjects_) {
    std::string_view packed = reply.elements[2].elements[subject.key].text;
    try {
      while (!packed.empty())
        subject.counters.push_back({unpack<std::uint64_t>(packed), unpack_counter(packed)});
    } catch (const MalformedBytes&) {
      subject.counters.clear();  // as the script does
    }
  }

  // A merged charge ran at its step, ahead of those that came between.
  std::vector<Waiter*> in_order;
  in_order.reserve(waiters_.size());
  for (Waiter& waiter : waiters_) in_order.push_back(&waiter);
  if (steps_.size() < waiters_.size()) std::ranges::stable_sort(in_order, {}, &Waiter::step);
  for (Waiter* waiter : in_order) {
    const std::int64_t outcome = outcomes[waiter->step].integer;
    switch (waiter->operation.verb) {
      case RedisOperation::Verb::kCharge:
        replay_charge(*waiter, outcome, now);
        break;
      case RedisOperation::Verb::kAdjust:
        replay_adjustments(*waiter, outcome, now);
        break;
      case RedisOperation::Verb::kReset:
        replay_reset(*waiter, now);
        break;
    }
  }
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    if (steps_[step].admitted != outcomes[step].integer)
      throw std::runtime_error("Redis and this host disagree about a counter");
  }

  for (Subject& subject : subjects_) {
    const bool owing = backlog.owes(subject.name);
    for (LoadedCounter& loaded : subject.counters) {
      if (loaded.limit != nullptr)
        local.learn(*loaded.limit, subject.name, loaded.counter, loaded.news, owing, now);
    }
  }
  return now;
}

ScriptCall::LoadedCounter& ScriptCall::counter_of(Position subject, const Limit& limit) {
  auto& counters = subjects_[subject].counters;
  const auto found = std::ranges::find(counters, limit.counter_id, &LoadedCounter::id);
  return found != counters.end() ? *found : counters.emplace_back(LoadedCounter{limit.counter_id});
}

void ScriptCall::replay_charge(Waiter& waiter, std::int64_t outcome, Instant now) {
  Transaction& transaction = *waiter.operation.transaction;
  std::vector<Charge>& charges = transaction.charges;
  // Adding a counter moves the others, so all are added before any is pointed to.
  for (std::size_t index = 0; index < charges.size(); ++index)
    counter_of(waiter.subjects[index], *charges[index].limit);
  boost::container::small_vector<Counter*, 6> counters;
  for (std::size_t index = 0; index < charges.size(); ++index)
    counters.push_back(&counter_of(waiter.subjects[index], *charges[index].limit).counter);

  transaction.repeated = outcome == kMarkedByAnother;
  if (transaction.repeated) steps_[waiter.step].admitted = outcome;
  // The script does not read the counters of a repeat, so here they must not change either.
  const bool dry_run = std::exchange(transaction.dry_run, transaction.dry_run || outcome < 0);
  apply_transaction(transaction, {counters.data(), counters.size()}, now);
  if (std::exchange(transaction.dry_run, dry_run)) return;

  if (transaction.admitted) ++steps_[waiter.step].admitted;
  for (std::size_t index = 0; index < charges.size(); ++index) {
    const Charge& charge = charges[index];
    LoadedCounter& loaded = counter_of(waiter.subjects[index], *charge.limit);
    loaded.limit = charge.limit;
    if (!charge.fits && !charge.limit->shadow) loaded.news = MemoryCounters::News::kRefused;
  }
}

void ScriptCall::replay_adjustments(Waiter& waiter, std::int64_t outcome, Instant now) {
  steps_[waiter.step].admitted = outcome;
  if (outcome == kMarkedByAnother) waiter.outcome = RedisOutcome::kMarkedByAnother;
  if (outcome == kMarkedByAnother || outcome == kAlreadyApplied) return;
  const Position* subject = waiter.subjects.data();
  for (const Adjustment& adjustment : waiter.operation.adjustments) {
    LoadedCounter& loaded = counter_of(*subject++, *adjustment.limit);
    apply_adjustment(adjustment, loaded.counter, now);
    loaded.limit = adjustment.limit;
    if (adjustment.change < 0) loaded.news = MemoryCounters::News::kRelieved;
  }
}

void ScriptCall::replay_reset(Waiter& waiter, Instant now) {
  steps_[waiter.step].admitted = 1;
  waiter.operation.transaction->at = now;
  const Position* subject = waiter.subjects.data();
  for (const Charge& charge : waiter.operation.transaction->charges) {
    counter_of(*subject++, *charge.limit) = {.id = charge.limit->counter_id,
                                             .limit = charge.limit,
                                             .news = MemoryCounters::News::kRelieved};
  }
}

void ScriptCall::finish() {
  for (Waiter& waiter : waiters_) waiter.operation.done(waiter.outcome);
}

void ScriptCall::fail(RedisOutcome outcome) {
  for (Waiter& waiter : waiters_) waiter.operation.done(outcome);
}

}  // namespace headgate
