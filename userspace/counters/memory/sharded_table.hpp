#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "counters/memory/counter_keys.hpp"
#include "counters/memory/counter_table.hpp"

namespace headgate {

inline Durability durability_of(const Limit& limit) {
  return is_quota(limit) ? Durability::kNew : Durability::kVolatile;
}

// The table that all threads share, in up to 64 locked shards. All the counters of a subject lie in
// one, so most requests take one lock.
class ShardedTable {
 public:
  class Lock;

  ShardedTable(std::size_t max_bytes, Clock clock);

  [[nodiscard]] Instant now() const { return clock_(); }
  [[nodiscard]] CounterKey hash(std::string_view text) const { return hash_text(secret, text); }
  [[nodiscard]] CounterKey key_of(std::string_view subject, std::uint64_t counter_id) const {
    return key_of_counter(hash(subject), counter_id);
  }

  // These call `use` with a shard's CounterTable, locked.
  [[nodiscard]] std::size_t shard_count() const { return shards_.size(); }
  auto with_shard(std::size_t index, const auto& use) const {
    const std::lock_guard lock(shards_[index]->mutex);
    return use(shards_[index]->table);
  }
  auto with_shard_of(const CounterKey& key, const auto& use) const {
    return with_shard(shard_index(key), use);
  }
  void for_each_shard(const auto& use) const {
    for (std::size_t index = 0; index < shards_.size(); ++index) with_shard(index, use);
  }

  // Empty if absent.
  [[nodiscard]] Counter load(const CounterKey& key) const;
  // Replaces the entry if `snapshot` holds more use.
  void raise(const CounterKey& key, const Counter& snapshot, Rank rank) const;

  HashSecret secret = random_hash_secret();  // changes only before the first use

 private:
  struct alignas(64) Shard {
    explicit Shard(std::size_t max_bytes) : table(max_bytes) {}
    std::mutex mutex;
    CounterTable table;
  };

  [[nodiscard]] std::size_t shard_index(const CounterKey& key) const {
    return key.high & (shards_.size() - 1);
  }

  Clock clock_;
  std::vector<std::unique_ptr<Shard>> shards_;
};

// The counters of one call, with their shards locked until it is destroyed.
class ShardedTable::Lock {
 public:
  template <typename Item>
  Lock(const ShardedTable& owner, const std::vector<Item>& items, std::string_view idempotency_text)
      : owner_(owner) {
    const std::string* subject = nullptr;
    CounterKey subject_hash;
    for (const Item& item : items) {
      if (subject == nullptr || *subject != item.subject) subject_hash = owner.hash(item.subject);
      subject = &item.subject;
      include(keys.emplace_back(key_of_counter(subject_hash, item.limit->counter_id)));
    }
    if (!idempotency_text.empty())
      include(idempotency_key = key_of_idempotency_key(owner.hash(idempotency_text)));
    // Every thread locks in ascending order, so none waits for another in a circle.
    for (auto rest = shards_; rest != 0; rest &= rest - 1) mutex_of_lowest(rest).lock();
    for (const CounterKey& key : keys) table_of(key).prefetch_chain(key);
    // Read under the locks, so that each counter sees time pass in order.
    now = owner.now();
  }
  ~Lock() {
    for (auto rest = shards_; rest != 0; rest &= rest - 1) mutex_of_lowest(rest).unlock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  [[nodiscard]] CounterTable& table_of(const CounterKey& key) const {
    return owner_.shards_[owner_.shard_index(key)]->table;
  }
  // Once only.
  std::span<Counter* const> load() {
    for (const CounterKey& key : keys) table_of(key).prefetch_entry(key);
    counters_.resize(keys.size());
    for (Counter& counter : counters_) {
      const CounterKey& key = keys[pointers_.size()];
      table_of(key).load(key, counter);
      pointers_.push_back(&counter);
    }
    return {pointers_.data(), pointers_.size()};
  }

  boost::container::small_vector<CounterKey, 6> keys;
  CounterKey idempotency_key;
  Instant now;

 private:
  void include(const CounterKey& key) { shards_ |= std::uint64_t{1} << owner_.shard_index(key); }
  std::mutex& mutex_of_lowest(std::uint64_t shards) {
    return owner_.shards_[std::countr_zero(shards)]->mutex;
  }

  const ShardedTable& owner_;
  std::uint64_t shards_ = 0;
  boost::container::small_vector<Counter, 6> counters_;
  boost::container::small_vector<Counter*, 6> pointers_;
};

}  // namespace headgate
