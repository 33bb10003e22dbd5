#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "accounts/account_cache.hpp"
#include "base/event_loop.hpp"
#include "config/active_policy.hpp"
#include "model/account_store.hpp"

namespace headgate {

// Bans and promotions that decisions have earned, on their way to the store. They wait here, since
// storing one may block.
class AutoBanQueue {
 public:
  // Only the packets of an abuser that is alone at its address can be dropped.
  enum class Position : std::uint8_t { kAlone, kBehindProxy, kBesideKnownCaller };

  // A live daemon gives the loop on which the queue flushes itself, and then never bans its own
  // host. A simulation gives none, and calls flush().
  AutoBanQueue(const ActivePolicy& policy, const AccountCache& account_cache,
               AccountStore& account_store, Clock clock, EventLoop* live_loop);

  // From any thread. These add nothing, and return false, while too many are waiting.
  bool add_abuser(const Prefix& client, Position position);
  bool add_promotion(Promotion promotion);

  // From one thread at a time.
  void flush();

  [[nodiscard]] std::uint64_t bans_issued() const { return bans_issued_; }

 private:
  struct Waiting {
    std::map<Prefix, Position> abusers;
    std::vector<Promotion> customers;
  };
  template <typename Add>
  bool enqueue(const Add& add);
  void promote(std::vector<Promotion> customers, const PromotionPolicy& policy, Instant now);
  void ban(const std::map<Prefix, Position>& abusers, const Policy& policy, Instant now);
  [[nodiscard]] bool is_protected(const Prefix& client, const Policy& policy, Instant now) const;

  const ActivePolicy& policy_;
  const AccountCache& account_cache_;
  AccountStore& account_store_;
  Clock clock_;
  EventLoop* live_loop_;
  std::mutex mutex_;
  Waiting waiting_;
  std::atomic<std::uint64_t> bans_issued_ = 0;
  Instant complained_at_;
};

// A promotion in use is extended when this much of it has passed.
inline Micros renewal_interval(const PromotionPolicy& policy) { return policy.lasts / 10; }

}  // namespace headgate
