#include "counters/memcached/waiting_operations.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace headgate::memcached {

bool WaitingOperations::add(const std::string& subject, Operation operation) {
  Shard& shard = shard_of(subject);
  const std::scoped_lock lock(shard.mutex);
  const auto [entry, is_new] = shard.by_subject.try_emplace(subject);
  entry->second.push_back(std::move(operation));
  return is_new;
}

void WaitingOperations::fill(const std::string& subject, std::vector<Operation>& batch,
                             std::size_t at_most) {
  Shard& shard = shard_of(subject);
  const std::scoped_lock lock(shard.mutex);
  const auto entry = shard.by_subject.find(subject);
  std::vector<Operation>& waiting = entry->second;
  if (batch.empty() && waiting.size() <= at_most) {
    batch.swap(waiting);
  } else {
    const auto end = waiting.begin() + std::min(waiting.size(), at_most - batch.size());
    std::move(waiting.begin(), end, std::back_inserter(batch));
    waiting.erase(waiting.begin(), end);
  }
  if (batch.empty()) shard.by_subject.erase(entry);
}

}  // namespace headgate::memcached
