#include "counters/redis/script_call.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "algorithms/window_end.hpp"
#include "counters/packing.hpp"

namespace headgate {
namespace {

// Redis serves nobody else during a script. This keeps one to about a millisecond.
constexpr std::size_t kMaxOperationsPerCall = 128;
constexpr std::size_t kMaxKeysPerCall = 256;

// These follow operations.lua.
constexpr std::size_t kTimesOffset = 1;
constexpr std::size_t kHeadBytes = 7;
constexpr std::size_t kItemBytes = 20;
enum ScriptArgument : std::uint8_t {
  kLimits,
  kOperations,
  kSnapshots,
  kClocks,
  kSharedItems,
  kLoneCharges,
  kArguments,
};
constexpr std::int64_t kReported = -1;
constexpr Instant kAfterEveryReset{Micros(std::int64_t{1} << 53)};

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

template <typename Number>
void overwrite(std::string& bytes, std::size_t offset, Number number) {
  std::memcpy(&bytes[offset], &number, sizeof number);
}

// Adds the items unless the list has them in a row. Returns the index of the first.
std::size_t share_items(std::string& list, std::string_view items) {
  for (std::size_t offset = 0; offset < list.size(); offset += kItemBytes) {
    if (std::string_view(list).substr(offset).starts_with(items)) return offset / kItemBytes;
  }
  list += items;
  return (list.size() - items.size()) / kItemBytes;
}

// The script runs at about `now`, and a counter's own time may be up to a period later.
void pack_turns(std::string& bytes, const Limit& limit, Instant now) {
  constexpr int kTurnsSent = 3;
  const bool has_turns = has_calendar_windows(limit);
  pack(bytes, has_turns);
  if (!has_turns) return;
  Instant turn = now - std::chrono::hours(1);
  pack_instant(bytes, turn);
  for (int count = 0; count < kTurnsSent; ++count) {
    turn = window_end(limit, turn);
    pack_instant(bytes, turn);
  }
}

std::int64_t condition_of(const Charge& charge, const ChargeRequest& request) {
  if (request.reported) return kReported;
  if (!has_max_delay(charge, request)) return 0;
  return std::clamp(*request.max_delay, Micros(), kLongestWait).count() + 1;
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
  const std::uint16_t times = charging && added.request->dry_run ? 0 : 1;
  const bool is_unmarked_charge = charging && times == 1 && added.marker_key.empty();
  bool mergeable = is_unmarked_charge;
  if (added.verb == RedisOperation::Verb::kVerify) {
    add_head(added, times, 0);
    waiter.subjects.push_back(position_of_subject(added.subject, names));
  } else if (added.write != nullptr) {
    add_head(added, times, added.adjustments.size());
    for (const Adjustment& item : added.adjustments) {
      const bool frees_slot = item.limit->algorithm == Algorithm::kConcurrency;
      add_item(waiter, *item.limit, item.subject, frees_slot ? -1 : item.change, item.receipt,
               names);
    }
  } else {
    add_head(added, times, added.request->charges.size());
    for (const Charge& item : added.request->charges) {
      const std::int64_t condition = condition_of(item, *added.request);
      mergeable = mergeable && condition == 0;
      add_item(waiter, *item.limit, item.subject, amount_to_take(item), condition, names);
    }
  }
  if (mergeable && merge_last_step(waiter, offset)) return;
  waiter.step = static_cast<Position>(steps_.size());
  Step& step = steps_.emplace_back(Step{offset, program_.size() - offset, times});
  std::size_t subjects_in_turn = 0;
  for (std::size_t index = 0; index < waiter.subjects.size(); ++index) {
    if (index > 0 && waiter.subjects[index] == waiter.subjects[index - 1]) continue;
    ++subjects_[waiter.subjects[index]].steps;
    ++subjects_in_turn;
  }
  if (is_unmarked_charge && subjects_in_turn == 1) step.only_subject = waiter.subjects.front();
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
  const IdempotentWrite* write = operation.write;
  if (write == nullptr) {
    // The sender of a charge is its ticket.
    const bool ticketed = operation.request->wants_ticket;
    pack_number(program_, kRepeatWindow.count());
    pack(program_, static_cast<std::uint16_t>(ticketed ? sizeof(TicketNumber) : 0));
    if (ticketed) pack(program_, operation.ticket);
    return;
  }
  pack_instant(program_, write->expires_at);
  pack(program_, static_cast<std::uint16_t>(write->id.size()));
  program_ += write->id;
  pack_instant(program_, write->charged_at);
  const std::string& bitmap = operation.ticket_bitmap_key;
  const std::uint64_t serial = write->ticket.value_or(TicketNumber()).serial;
  pack(program_, static_cast<Position>(bitmap.empty() ? 0 : position_of_marker(bitmap) + 1));
  pack(program_, static_cast<std::uint16_t>(serial % RedisKeys::kTicketsPerBitmap));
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
  pack_number(program_, amount);
  pack_number(program_, receipt);
}

bool ScriptCall::merge_last_step(Waiter& waiter, std::size_t offset) {
  Position& candidate = subjects_[waiter.subjects.front()].mergeable_step;
  if (candidate != kNoStep && candidate >= first_mergeable_step_) {
    Step& step = steps_[candidate];
    // From the number of items on.
    const std::size_t skipped = kHeadBytes - sizeof(std::uint16_t);
    const std::string_view items = std::string_view(program_).substr(offset + skipped);
    if (std::string_view(program_).substr(step.offset + skipped).starts_with(items)) {
      overwrite(program_, step.offset + kTimesOffset, ++step.times);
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

void ScriptCall::pack_snapshot(std::string& bytes, const Subject& subject, std::uint64_t counter_id,
                               const Limit* limit, const Counter& counter,
                               CarriedUse::Origin origin, Instant as_of) {
  pack<Position>(bytes, subject.key + 1);
  pack(bytes, static_cast<Position>(limit != nullptr ? position_of_limit(*limit) + 1 : 0));
  pack(bytes, origin);
  pack_instant(bytes, as_of);
  pack(bytes, counter_id);
  pack_counter(bytes, counter);
}

void ScriptCall::pack_known_snapshots(std::string& bytes, const Subject& subject) {
  for (const KnownQuota& quota : subject.known) {
    quota.for_each_snapshot([&](const Counter& snapshot, CarriedUse::Origin origin, Instant as_of) {
      pack_snapshot(bytes, subject, quota.limit->counter_id, quota.limit, snapshot, origin, as_of);
    });
  }
}

void ScriptCall::pack_lone_charge(std::string& bytes, std::string& shared_items, const Step& step) {
  const Subject& subject = subjects_[*step.only_subject];
  const std::size_t items_offset = step.offset + kHeadBytes;
  const std::size_t items_bytes = step.bytes - kHeadBytes;
  // Without their key, they are the same for every subject.
  for (std::size_t item = 0; item < items_bytes; item += kItemBytes)
    overwrite<Position>(program_, items_offset + item, 0);
  const std::string_view items = std::string_view(program_).substr(items_offset, items_bytes);
  pack<Position>(bytes, subject.key + 1);
  pack(bytes, step.times);
  pack(bytes, static_cast<Position>(share_items(shared_items, items) + 1));
  pack(bytes, static_cast<Position>(items_bytes / kItemBytes));
  const bool has_one_snapshot = subject.known.size() == 1 && subject.known[0].carried.empty();
  pack<std::uint64_t>(bytes, has_one_snapshot ? subject.known[0].limit->counter_id : 0);
  pack_instant(bytes, has_one_snapshot ? subject.known[0].counter.state.at : Instant());
  pack<std::uint32_t>(bytes, 0);
  const std::size_t snapshots_offset = bytes.size();
  pack_known_snapshots(bytes, subject);
  overwrite(bytes, snapshots_offset - sizeof(std::uint32_t),
            static_cast<std::uint32_t>(bytes.size() - snapshots_offset));
}

std::string ScriptCall::packed_limits(Instant now) const {
  std::string bytes;
  for (const Limit* limit : limits_) {
    pack(bytes, limit->counter_id);
    pack(bytes, script_kind_of(*limit));
    pack(bytes, limit->shadow);
    pack(bytes, is_quota(*limit));
    pack_number(bytes, limit->count);
    pack_number(bytes, capacity_of(*limit));
    pack_number(bytes, limit->period.length.count());
    pack_turns(bytes, *limit, now);
  }
  return bytes;
}

std::vector<std::string> ScriptCall::take_arguments(const RedisState& shared) {
  constexpr std::size_t kUsualLoneChargeBytes = 96;
  std::vector<std::string> arguments(kArguments);
  arguments[kLoneCharges].reserve(steps_.size() * kUsualLoneChargeBytes);
  for (Subject& subject : subjects_) subject.known = shared.fallback.known.find(subject.name);
  Position next_outcome = 0;
  for (Step& step : steps_) {
    if (step.only_subject && subjects_[*step.only_subject].steps == 1) {
      subjects_[*step.only_subject].is_lone = true;
      pack_lone_charge(arguments[kLoneCharges], arguments[kSharedItems], step);
    } else {
      step.outcome = next_outcome++;
      arguments[kOperations].append(program_, step.offset, step.bytes);
    }
  }
  for (const Subject& subject : subjects_) {
    if (!subject.is_lone) pack_known_snapshots(arguments[kSnapshots], subject);
  }
  for (const Waiter& waiter : waiters_) {
    for (const StoredCounter& restored : waiter.operation.restored) {
      pack_snapshot(arguments[kSnapshots], subjects_[waiter.subjects.front()], restored.id, nullptr,
                    restored.counter, CarriedUse::Origin::kBackup,
                    waiter.operation.unless_reset_since.value_or(kAfterEveryReset));
    }
  }
  arguments[kLimits] = packed_limits(shared.clock.now());
  arguments[kClocks] = shared.clock.script_argument();
  return arguments;
}

void ScriptCall::clear() {
  keys_.reserve(subjects_.size());  // they have been taken
  waiters_.clear();
  steps_.clear();
  subjects_.clear();
  subject_positions_.clear();
  marker_positions_.clear();
  limits_.clear();
  keys_.clear();
  program_.clear();
  first_mergeable_step_ = 0;
}

void ScriptCall::finish() {
  for (Waiter& waiter : waiters_) waiter.operation.done(waiter.outcome, waiter.result);
}

void ScriptCall::fail(RemoteOutcome outcome) {
  for (Waiter& waiter : waiters_) waiter.operation.done(outcome, waiter.result);
}

}  // namespace headgate
