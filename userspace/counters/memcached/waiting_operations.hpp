#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "counters/memcached/operation.hpp"

namespace headgate::memcached {

// The operations that wait for each item, from all threads. One thread at a time serves an item and
// runs them all (flat combining), so only hosts compete for a compare-and-swap. Any thread may
// call.
class WaitingOperations {
 public:
  // True if nobody served the item, and the caller now does.
  bool add(const std::string& subject, Operation operation);
  // Moves operations to the batch, in order, until it has `at_most`. If it stays empty, the caller
  // no longer serves the item.
  void fill(const std::string& subject, std::vector<Operation>& batch, std::size_t at_most);

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
    std::unordered_map<std::string, std::vector<Operation>> by_subject;
  };

  Shard& shard_of(const std::string& subject) {
    return shards_[std::hash<std::string>()(subject) % shards_.size()];
  }

  std::array<Shard, 64> shards_;
};

}  // namespace headgate::memcached
