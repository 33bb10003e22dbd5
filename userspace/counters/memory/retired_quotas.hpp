#pragma once

#include <atomic>
#include <functional>
#include <shared_mutex>
#include <string_view>
#include <vector>

#include "counters/carried_use.hpp"
#include "counters/memory/sharded_table.hpp"

namespace headgate {

// Finds the quotas that wait in the table under retired secrets. Any thread may call.
class RetiredQuotas {
 public:
  using UseFound = std::function<void(const CarriedUse&)>;

  explicit RetiredQuotas(const ShardedTable& table) : table_(table) {}

  // Takes no lock.
  [[nodiscard]] bool any() const { return any_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::vector<RetiredSecret> secrets() const;
  void add(const RetiredSecret& added);
  void forget_ended_by(Instant at);

  // Moves what waits for this quota, or for its former subject if that is not empty, into the
  // counter. `also`, if given, is told of each.
  void carry_over(const Limit& limit, std::string_view subject, std::string_view former_subject,
                  const UseFound& also = nullptr) const;

 private:
  struct Found {
    Counter counter;  // empty unless it is live
    Rank rank = 0;
    explicit operator bool() const { return counter.state.expires_at != Instant(); }
  };

  [[nodiscard]] Found find_live(const CounterKey& key) const;
  void carry_over_own(const Limit& limit, std::string_view subject, const RetiredSecret& retired,
                      const UseFound& also) const;
  void carry_over_former(const Limit& limit, std::string_view subject,
                         std::string_view former_subject, const UseFound& also) const;

  const ShardedTable& table_;
  mutable std::shared_mutex mutex_;
  std::vector<RetiredSecret> retired_;
  std::atomic<bool> any_ = false;
};

}  // namespace headgate
