#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "config/policy.hpp"

namespace headgate {

// The policy in force. Any thread may call.
class ActivePolicy {
 public:
  // edge.allow, with its files, ASNs and countries as addresses.
  using EdgeAllow = std::shared_ptr<const AddressSet>;

  explicit ActivePolicy(PolicyPtr policy) { set(std::move(policy)); }

  void set(PolicyPtr policy, EdgeAllow edge_allow = std::make_shared<const AddressSet>()) {
    const std::scoped_lock lock(mutex_);
    policy_.swap(policy);
    edge_allow_.swap(edge_allow);
    ++version_;
  }

  [[nodiscard]] PolicyPtr get() const {
    const std::scoped_lock lock(mutex_);
    return policy_;
  }
  [[nodiscard]] EdgeAllow edge_allow() const {
    const std::scoped_lock lock(mutex_);
    return edge_allow_;
  }

  // Takes no lock, so a thread that keeps its own copy can ask at every decision. Read it before
  // taking the copy.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  mutable std::mutex mutex_;
  PolicyPtr policy_;
  EdgeAllow edge_allow_;
  std::atomic<std::uint64_t> version_ = 0;
};

}  // namespace headgate
