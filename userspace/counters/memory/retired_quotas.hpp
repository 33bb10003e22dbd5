#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "counters/carried_use.hpp"
#include "counters/memory/sharded_table.hpp"
#include "model/quota_names.hpp"

namespace headgate {

// Finds the quotas that wait in the table under retired secrets or old names. Any thread may call.
class RetiredQuotas final : public QuotaNames {
 public:
  using UseFound = std::function<void(const CarriedUse&)>;

  explicit RetiredQuotas(const ShardedTable& table) : table_(table) {}

  // Takes no lock.
  [[nodiscard]] bool any() const { return any_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::vector<RetiredSecret> secrets() const;
  void add(const RetiredSecret& added);
  void forget_ended_by(Instant at);
  // When the last of them ends.
  [[nodiscard]] Instant until() const;

  // A counter that holds a quota's use under an old name.
  struct OldCounter {
    std::uint64_t id = 0;
    std::string subject;
    bool is_in_use = false;  // by another limit, since `switch_at`
    Instant switch_at;

    // What the other limit has charged since cannot be told apart, so then it is only a start.
    [[nodiscard]] bool carries_over(const CounterState& use, bool has_started) const {
      return !is_in_use || !has_started || use.at <= switch_at;
    }
  };
  void set_renames(std::vector<QuotaRename> renames);
  [[nodiscard]] std::vector<OldCounter> old_counters(const Limit& limit,
                                                     std::string_view subject) const;
  [[nodiscard]] std::optional<CounterName> stand_in(const Limit& limit,
                                                    std::string_view subject) const override;
  [[nodiscard]] std::vector<CounterName> new_names(std::uint64_t counter_id,
                                                   std::string_view subject) const override;

  // Moves what waits for this quota, or for its former subject if that is not empty, into the
  // counter. `also`, if given, is told of each.
  void carry_over(const Limit& limit, std::string_view subject, std::string_view former_subject,
                  const UseFound& also = nullptr) const;
  // Drops what waits for a quota that was reset at that instant, on another host.
  void note_reset(std::uint64_t counter_id, std::string_view subject, Instant at) const;

 private:
  struct Found {
    Counter counter;  // empty unless it is live
    Rank rank = 0;
    explicit operator bool() const { return counter.state.expires_at != Instant(); }
  };

  [[nodiscard]] Found find_live(const CounterKey& key) const;
  void carry_over_own(std::uint64_t counter_id, std::string_view subject,
                      const RetiredSecret& retired, const UseFound& also) const;
  void carry_over_renamed(const CounterKey& key, const OldCounter& old, const UseFound& also) const;
  void carry_over_former(const Limit& limit, std::string_view subject,
                         std::string_view former_subject, const UseFound& also) const;

  const ShardedTable& table_;
  mutable std::shared_mutex mutex_;
  std::vector<RetiredSecret> retired_;
  std::vector<QuotaRename> renames_;
  std::atomic<bool> any_ = false;
};

}  // namespace headgate
