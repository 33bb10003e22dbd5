#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include "counters/carried_use.hpp"
#include "counters/fallback/limit_copies.hpp"
#include "counters/health.hpp"
#include "counters/memory/counter_table.hpp"

namespace headgate {

struct KnownQuota {
  const Limit* limit = nullptr;
  // As Redis last showed it, so without what the backlog holds. After a reset it is live and empty.
  Counter counter;
  std::vector<CarriedUse> carried;  // which Redis has yet to confirm
  Instant seen_at;
  // The last reset, while the store remembers it. It voids use that a host has yet to carry over.
  Instant reset_at;
  Instant reset_forgotten_at;
  bool former_use_read = false;

  // Calls `send(counter, origin, as_of)` with all that is written back, in order.
  void for_each_snapshot(const auto& send) const {
    using enum CarriedUse::Origin;
    if (reset_at != Instant() && reset_at < counter.state.at)
      send(snapshot_of_reset(reset_at, reset_forgotten_at), kRedis, reset_at);
    send(counter, kRedis, counter.state.at);
    for (const CarriedUse& use : carried) send(use.counter, use.origin, use.as_of);
  }
};

// The quotas that this host would write back if Redis lost them, with their subjects' names, within
// a number of bytes. Any thread may call.
class KnownQuotas {
 public:
  using Quotas = boost::container::small_vector<KnownQuota, 1>;
  using Visitor = std::function<void(std::string_view subject, std::span<const KnownQuota>)>;
  static constexpr std::size_t kShards = 16;

  // A place in a round of all subjects.
  struct Cursor {
    std::size_t shard = 0;
    std::size_t position = 0;
  };

  KnownQuotas(std::size_t max_bytes, LimitCopies& limits);

  [[nodiscard]] Quotas find(std::string_view subject) const;
  [[nodiscard]] bool has(std::string_view subject, const Limit& limit) const;
  // Takes the counter and its history as Redis showed them at that instant, having been sent
  // `confirmed`. False if a later value is known already.
  bool update(std::string_view subject, const Limit& limit, const Counter& counter,
              const CounterState& history, std::span<const CarriedUse> confirmed, Rank rank,
              Instant at);
  void add_carried(std::string_view subject, const Limit& limit, const CarriedUse& use);
  [[nodiscard]] bool is_former_use_read(std::string_view subject, const Limit& limit) const;
  void note_former_use_read(std::string_view subject, const Limit& limit);
  // For when there may be more to read.
  void forget_former_reads();

  // Fewer than asked for only at the end of a round, and then the cursor starts again.
  std::vector<std::string> next_subjects(Cursor& cursor, std::size_t at_most) const;
  void for_each_page(std::size_t page_subjects,
                     const std::function<void(const std::vector<std::string>&)>& visit) const;
  [[nodiscard]] std::size_t size() const;

  // For the state database. An entry that has gone needs no record: an old value does no harm.
  void take_changes(std::size_t shard, const Visitor& visit);
  void visit_all(std::size_t shard, const Visitor& visit) const;
  void restore(std::string_view subject, Quotas quotas, Instant now);

  void sweep(Instant now);
  void clear();
  // Adds its counts.
  void report(CountersHealth& health) const;

 private:
  struct Entry {
    std::string subject;
    Quotas quotas;
    std::size_t position = 0;  // of its slot
  };
  // Lets a set of entries be searched by subject.
  struct BySubject {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    static std::string_view text(std::string_view subject) { return subject; }
    static std::string_view text(const Entry* entry) { return entry->subject; }
    std::size_t operator()(const auto& one) const {
      return std::hash<std::string_view>()(text(one));
    }
    bool operator()(const auto& one, const auto& other) const { return text(one) == text(other); }
  };
  // What saving, sweeping and eviction look at, side by side.
  struct Slot {
    std::unique_ptr<Entry> entry;
    Instant expires_at;
    std::uint32_t bytes = 0;
    Rank rank = 0;
    bool saved = false;
  };
  struct alignas(64) Shard {
    mutable std::mutex mutex;
    boost::unordered_flat_set<Entry*, BySubject, BySubject> entries;
    std::vector<Slot> slots;
    std::size_t bytes = 0;
    std::size_t hand = 0;  // goes round the slots, for eviction

    // Null if absent.
    [[nodiscard]] Entry* find(std::string_view subject) const;
    Entry& entry_for(std::string_view subject);
    void remove(std::size_t position);
  };

  [[nodiscard]] static std::size_t shard_index(std::string_view subject);
  KnownQuota& quota_in(Entry& entry, const Limit& limit);
  // Brings the slot up to date. It may remove any entry, this one included.
  void note_change(Shard& shard, const Entry& entry);

  std::size_t max_shard_bytes_;
  LimitCopies& limits_;
  std::array<Shard, kShards> shards_;
};

}  // namespace headgate
