#include "counters/memory/sharded_table.hpp"

#include <algorithm>
#include <utility>

#include "counters/carried_use.hpp"

namespace headgate {

ShardedTable::ShardedTable(std::size_t max_bytes, Clock clock) : clock_(std::move(clock)) {
  constexpr std::size_t kMaxShards = 64;  // a set of them is one word
  constexpr std::size_t kMinShardBytes = std::size_t{256} * 1024;
  shards_.resize(
      std::bit_floor(std::clamp<std::size_t>(max_bytes / kMinShardBytes, 1, kMaxShards)));
  for (auto& shard : shards_) shard = std::make_unique<Shard>(max_bytes / shards_.size());
}

Counter ShardedTable::load(const CounterKey& key) const {
  Counter counter;
  with_shard_of(key, [&](const CounterTable& table) { table.load(key, counter); });
  return counter;
}

void ShardedTable::raise(const CounterKey& key, const Counter& snapshot, Rank rank) const {
  with_shard_of(key, [&, at = now()](CounterTable& table) {
    Counter counter;
    table.load(key, counter);
    if (exceeds(snapshot, counter, at)) table.put(key, snapshot, rank, Durability::kNew, at);
  });
}

}  // namespace headgate
