#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "counters/fallback/over_limit_cache.hpp"
#include "counters/redis/redis_state.hpp"
#include "counters/stored_subject.hpp"
#include "model/counter_store.hpp"
#include "transport/redis/client.hpp"

namespace headgate {

// One atomic step of the script. What it points to must live until `done` is called.
struct RedisOperation {
  // Every operation writes back what Redis lacks of its subjects' quotas; kVerify does no more.
  // kMarkSettled sets the bit of its write's ticket.
  enum class Verb : std::uint8_t { kCharge = 1, kAdjust, kReset, kVerify, kMarkSettled };
  Verb verb = Verb::kCharge;
  const ChargeRequest* request = nullptr;     // to charge or reset
  TicketNumber ticket;                        // to charge
  const IdempotentWrite* write = nullptr;     // to adjust
  std::span<const Adjustment> adjustments;    // those of the write that lie in this slot
  std::string_view subject;                   // to verify
  std::span<const StoredCounter> restored;    // from a backup, for that subject
  std::optional<Instant> unless_reset_since;  // for those
  // A charge with a marker is taken once in the repeat window. An adjustment, which always has one,
  // is applied once before its write expires. A reset removes its marker.
  std::string marker_key;
  std::string ticket_bitmap_key;  // when not empty, it remembers the write's ticket
  RemoteCounters::Charged done;
};

// A batch of operations as one call of operations.lua, whose reply script_replay.cpp reads. The
// script only changes counters; this class then repeats its steps on the earlier values to get each
// caller's values, which spares Redis, the one part of a fleet that does not scale.
class ScriptCall {
 public:
  static const redis::Script& script();

  void add(RedisOperation operation, const RedisKeys& names);
  [[nodiscard]] bool full() const;

  // Each of these is called once, after the last add().
  [[nodiscard]] std::vector<std::string> take_keys() { return std::move(keys_); }
  [[nodiscard]] std::vector<std::string> take_arguments(const RedisState& shared);
  // Fills in the results, and tells `shared` the new values. Throws
  // std::runtime_error on a reply that it does not understand.
  void replay(const redis::Reply& reply, RedisState& shared);
  // These call each operation's `done`.
  void finish();
  void fail(RemoteOutcome outcome);
  // Makes it empty again, and keeps its memory.
  void clear();

 private:
  using Position = std::uint16_t;
  static constexpr Position kNoStep = 0xffff;

  // What the script does at once: an operation, or several identical charges.
  struct Step {
    std::size_t offset = 0;  // of its head in the program
    std::size_t bytes = 0;
    std::uint16_t times = 0;
    // Of a charge with no marker and no other subject.
    std::optional<Position> only_subject;
    std::optional<Position> outcome;  // its place in the reply; a lone charge has none
    std::int64_t admitted = 0;        // in the replay
  };
  struct Waiter {
    RedisOperation operation;
    boost::container::small_vector<Position, 4> subjects;  // of each item
    Position step = 0;
    RemoteOutcome outcome = RemoteOutcome::kDone;
    ChargeResult result;
  };
  struct LoadedCounter {
    std::uint64_t id = 0;
    Counter counter;
    Instant earlier_expiry;
    const Limit* limit = nullptr;  // set once the caches are to be updated
    CacheUpdate update = CacheUpdate::kCharged;
  };
  struct Subject {
    std::string_view name;
    Position key = 0;
    Position mergeable_step = kNoStep;  // the last plain charge that began with this subject
    Position steps = 0;
    bool is_lone = false;       // as operations.lua describes
    KnownQuotas::Quotas known;  // as they were sent
    boost::container::small_vector<LoadedCounter, 2> counters;

    LoadedCounter& counter_for(std::uint64_t id);
    // The live record that write_back.lua describes, or an empty one.
    [[nodiscard]] CounterState history_of(const Limit& limit, Instant now) const;
    // What to write back of it.
    [[nodiscard]] Counter snapshot_of(const LoadedCounter& loaded, Instant now) const;
  };

  Position position_of_subject(std::string_view name, const RedisKeys& names);
  Position position_of_marker(const std::string& key);
  Position position_of_limit(const Limit& limit);
  void add_item(Waiter& waiter, const Limit& limit, std::string_view subject, std::int64_t amount,
                std::int64_t receipt, const RedisKeys& names);
  void add_head(const RedisOperation& operation, std::uint16_t times, std::size_t item_count);
  bool merge_last_step(Waiter& waiter, std::size_t offset);

  void pack_snapshot(std::string& bytes, const Subject& subject, std::uint64_t counter_id,
                     const Limit* limit, const Counter& counter, CarriedUse::Origin origin,
                     Instant as_of);
  void pack_known_snapshots(std::string& bytes, const Subject& subject);
  void pack_lone_charge(std::string& bytes, std::string& shared_items, const Step& step);
  [[nodiscard]] std::string packed_limits(Instant now) const;

  LoadedCounter& counter_of(Position subject, const Limit& limit) {
    return subjects_[subject].counter_for(limit.counter_id);
  }
  static void update_caches(Subject& subject, RedisState& shared, Instant now);
  void replay_charge(Waiter& waiter, const redis::Reply& outcome, Instant now);
  void replay_adjustments(Waiter& waiter, std::int64_t outcome, Instant now);
  void check_outcomes(const redis::Reply& reply) const;
  void replay_reset(Waiter& waiter, Instant now);

  std::vector<Waiter> waiters_;
  std::vector<Step> steps_;
  std::vector<Subject> subjects_;
  boost::unordered_flat_map<std::string_view, Position, std::hash<std::string_view>>
      subject_positions_;
  std::unordered_map<std::string, Position> marker_positions_;
  std::vector<const Limit*> limits_;
  std::vector<std::string> keys_;
  std::string program_;
  std::size_t first_mergeable_step_ = 0;  // no charge moves ahead of an adjustment or a reset
};

}  // namespace headgate
