#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "algorithms/live_counter.hpp"

namespace headgate {

// A keyed hash of a subject and a counter's id. The table keeps no text.
struct CounterKey {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  bool operator==(const CounterKey&) const = default;
};

// What evicting a counter would give away: the thousandths of its limit in use, or kRefusedRank.
using Rank = std::uint16_t;
inline constexpr Rank kFullRank = 1000;
inline constexpr Rank kRefusedRank = 1001;

Rank rank_of(const Limit& limit, std::int64_t in_use);

enum class Durability : std::uint8_t {
  kVolatile,
  kNew,      // to be saved, and not in the database
  kChanged,  // the database has an older value
  kSaved,
};

// A hash table of counters that stays within a number of bytes by evicting those of the lowest
// rank. It is not thread-safe.
class CounterTable {
 public:
  using Visitor = std::function<void(const CounterKey&, const Counter&, Rank)>;

  explicit CounterTable(std::size_t max_bytes);

  // The two steps of a lookup that wait for memory. Taking each for all the keys of a request
  // before the next makes those waits overlap.
  void prefetch_chain(const CounterKey& key) const { __builtin_prefetch(&chains_[chain_of(key)]); }
  void prefetch_entry(const CounterKey& key) const {
    if (const Index first = chains_[chain_of(key)]; first != kNone)
      __builtin_prefetch(&entry(first));
  }

  // Null if absent. It may have expired.
  [[nodiscard]] const CounterState* find(const CounterKey& key) const;
  // `counter` must be empty, and stays so if the key is absent.
  void load(const CounterKey& key, Counter& counter) const;
  // 0 if absent.
  [[nodiscard]] Rank rank(const CounterKey& key) const;
  // Removes the counter if it has expired. `durability` is kVolatile, kNew or kSaved.
  void put(const CounterKey& key, const Counter& counter, Rank rank, Durability durability,
           Instant now);
  void mark_refused(const CounterKey& key);
  void erase(const CounterKey& key);
  void clear();

  // Removes the expired ones among the next `count` entries.
  void sweep(std::size_t count, Instant now);
  // Visits what the database lacks, a removed counter as an empty one, and takes it as saved.
  void take_changes(const Visitor& visit);
  // Visits the present value of each that is at least that durable: kNew for every quota, or
  // kChanged for those that the database has.
  void visit_durable(Durability at_least, const Visitor& visit) const;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_nearly_full() const { return bytes() > max_bytes_ / 8 * 7; }
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }

 private:
  using Index = std::uint32_t;
  static constexpr Index kNone = ~Index{0};
  static constexpr Index kPageEntries = 64;

  struct alignas(64) Entry {
    CounterKey key;
    CounterState state;
    Index next = kNone;
    Rank rank = 0;
    Durability durability = Durability::kVolatile;
    bool has_leases = false;
  };
  static_assert(sizeof(Entry) == 64, "an entry is one cache line");
  using Page = std::array<Entry, kPageEntries>;

  struct KeyHash {
    std::size_t operator()(const CounterKey& key) const noexcept { return key.low; }
  };

  [[nodiscard]] Entry& entry(Index index) const {
    return (*pages_[index / kPageEntries])[index % kPageEntries];
  }
  [[nodiscard]] std::size_t chain_of(const CounterKey& key) const {
    return key.low & (chains_.size() - 1);
  }
  [[nodiscard]] Index index_of(const CounterKey& key) const;
  Index& link_to(Index index);
  void link(Index index);
  void grow_chains();
  void mark_unsaved(Index index) {
    unsaved_[index / kPageEntries] |= std::uint64_t{1} << index % kPageEntries;
  }
  static bool is_unsaved(const Entry& stored) {
    return stored.durability == Durability::kNew || stored.durability == Durability::kChanged;
  }
  void show(const Entry& stored, const Visitor& visit) const;

  Index advance_hand();
  Index place_for_new_entry(Instant now);
  Index choose_victim(Instant now);
  void set_leases(Entry& owner, const std::vector<Lease>& leases);
  void vacate(Index index);
  void remove(Index index);

  std::size_t max_bytes_;
  // Entries lie side by side, from 0 to size_, so memory follows their number.
  std::vector<std::unique_ptr<Page>> pages_;
  std::vector<std::uint64_t> unsaved_;  // for each page, the entries that may be
  Index size_ = 0;
  std::vector<Index> chains_;
  std::unordered_map<CounterKey, std::vector<Lease>, KeyHash> leases_;
  std::size_t lease_bytes_ = 0;
  std::vector<CounterKey> removed_;  // still in the database
  Index hand_ = 0;                   // goes round the entries, for sweeping and eviction
  std::uint64_t evictions_ = 0;
};

}  // namespace headgate
