#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "abuse/anomaly_detector.hpp"
#include "abuse/auto_ban_queue.hpp"
#include "abuse/unlisted_proxies.hpp"
#include "model/counter_store.hpp"
#include "model/decision_event.hpp"

namespace headgate {

// What the detectors of all threads feed.
struct AbuseState {
  AbuseState(const ActivePolicy& policy, const AccountCache& account_cache,
             AccountStore& account_store, Clock clock, EventLoop* live_loop)
      : bans(policy, account_cache, account_store, std::move(clock), live_loop) {}

  AnomalyDetector anomalies;
  UnlistedProxies unlisted_proxies;
  AutoBanQueue bans;
};

// Tells from one thread's decisions which addresses have earned a ban or a promotion.
class AbuseDetector final : public DecisionListener {
 public:
  AbuseDetector(AbuseState& shared, const ActivePolicy& policy, const AccountCache& account_cache,
                CounterStore& counters)
      : shared_(shared), active_(policy), account_cache_(account_cache), counters_(counters) {}

  void expect_subject(std::size_t hash) override { shared_.anomalies.prefetch(hash); }
  void on_decision(const DecisionEvent& event) override;

 private:
  struct Strike;

  // A direct-mapped cache of what was done lately, which spares the store and the queue a call for
  // every request. A collision costs one more call.
  class RecentlyDone {
   public:
    // Also counts it as done now.
    bool is_due(std::size_t hash, Instant now, Micros interval);
    void forget(std::size_t hash) { slots_[hash % slots_.size()] = {}; }

   private:
    std::vector<std::pair<std::size_t, Instant>> slots_;
  };

  void refresh_policy();
  void watch_for_ban(const DecisionEvent& event);
  void count_strike(const DecisionEvent& event);
  void report_abuser(const std::shared_ptr<Strike>& strike, bool is_shared);
  void promote(const DecisionEvent& event);

  AbuseState& shared_;
  const ActivePolicy& active_;
  const AccountCache& account_cache_;
  CounterStore& counters_;
  PolicyPtr policy_;
  // Those that an edge rule of this host, or of any other in the fleet, names.
  std::vector<std::string> promoted_tiers_;
  std::pair<std::uint64_t, std::uint64_t> versions_;  // of those two
  RecentlyDone promoted_;
  RecentlyDone marked_as_known_;
};

}  // namespace headgate
