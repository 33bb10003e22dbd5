#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <vector>

#include "limits/counter_store.hpp"
#include "store/counters/carried_use.hpp"
#include "store/counters/counter_keys.hpp"
#include "store/counters/counter_table.hpp"
#include "store/counters/counters.hpp"
#include "store/counters/ticket_ledger.hpp"

namespace headgate {

// How long a refusal by Redis is repeated without asking again.
inline constexpr Micros kRefusalMemory = std::chrono::seconds(1);

// The counters that the threads of one process share: the memory store itself, or with Redis the
// last known figures. Any thread may call.
class MemoryCounters {
 public:
  struct Budget {
    std::size_t counter_bytes = 0;
    std::size_t ticket_bytes = 0;
  };
  // What Redis did with a counter.
  enum class News : std::uint8_t { kCharged, kRefused, kRelieved };

  MemoryCounters(Budget budget, Clock clock);

  // The caller sets `degraded`, `unavailable` and `ticket` first, and has called carry_over().
  void charge(Transaction& transaction);
  void settle(Settlement& settlement);
  void reset(Transaction& transaction);

  // Takes over a counter as it stood in Redis at that instant. While the subject is `owing`, Redis
  // lacks some of its use, so a lower figure is not taken.
  void learn(const Limit& limit, std::string_view subject, Counter& counter, News news, bool owing,
             Instant at);
  // Of a transaction that Redis admitted.
  void learn_repeat_key(const Transaction& transaction);
  void learn_ticket(const Settlement& settlement);
  [[nodiscard]] bool is_settled(const TicketNumber& ticket) const;
  // Fills in the transaction and returns true if a counter that Redis lately refused still does.
  bool recall_refusal(Transaction& transaction);
  [[nodiscard]] std::int64_t in_use(const Limit& limit, std::string_view subject);

  // Moves what waits under a retired secret for this quota, or for its former subject if that is
  // not empty, into the counter. `also`, if given, is told of each.
  using UseFound = std::function<void(const CarriedUse&)>;
  void carry_over(const Limit& limit, std::string_view subject, std::string_view former_subject,
                  const UseFound& also);
  [[nodiscard]] bool has_retired_secrets() const {
    return has_retired_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::vector<RetiredSecret> retired_secrets() const;
  void add_retired_secret(const RetiredSecret& added);

  [[nodiscard]] const HashSecret& secret() const { return secret_; }
  void visit_quotas(const CounterTable::Visitor& visit) const;
  // Replaces the entry if `figure` holds more use.
  void raise(const CounterKey& key, const Counter& figure, Rank rank);
  // Forgets every counter.
  void clear();

  // Frees a part of what has expired.
  void sweep();
  // Adds its figures.
  void report(CountersHealth& health) const;
  [[nodiscard]] Instant now() const { return clock_(); }

 private:
  friend class CounterSaver;
  class Workspace;

  // All the counters of a subject share a shard, so most transactions take one lock.
  struct alignas(64) Shard {
    explicit Shard(std::size_t max_bytes) : table(max_bytes) {}
    mutable std::mutex mutex;
    CounterTable table;
  };

  [[nodiscard]] CounterKey hash(std::string_view text) const { return hash_text(secret_, text); }
  [[nodiscard]] std::size_t shard_index(const CounterKey& key) const {
    return key.high & (shards_.size() - 1);
  }
  [[nodiscard]] CounterTable& table_of(const CounterKey& key) {
    return shards_[shard_index(key)]->table;
  }
  bool claim_ticket(const Settlement& settlement);
  // With `tickets_mutex_` held.
  [[nodiscard]] bool is_settled_by_hash(const TicketNumber& ticket) const;
  [[nodiscard]] bool forbids_refund(const Limit& limit, const CounterKey& key, Instant charged_at,
                                    Instant now);

  // These lock the key's shard.
  struct Found {
    Counter counter;  // empty unless it is live
    Rank rank = 0;
    explicit operator bool() const { return counter.tally.expires_at != Instant(); }
  };
  Found find_live(const CounterKey& key);
  void erase(const CounterKey& key);

  void carry_over_own(const Limit& limit, std::string_view subject, const RetiredSecret& retired,
                      const UseFound& also);
  void carry_over_former(const Limit& limit, std::string_view subject,
                         std::string_view former_subject, const UseFound& also);

  Clock clock_;
  Instant started_at_;
  HashSecret secret_ = random_hash_secret();
  mutable std::shared_mutex retired_mutex_;
  std::vector<RetiredSecret> retired_;
  std::atomic<bool> has_retired_ = false;
  std::vector<std::unique_ptr<Shard>> shards_;
  mutable std::mutex tickets_mutex_;
  TicketLedger tickets_;
};

}  // namespace headgate
