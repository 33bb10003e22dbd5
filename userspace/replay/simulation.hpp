#pragma once

#include <span>

#include "abuse/abuse_detector.hpp"
#include "accounts/account_cache.hpp"
#include "limiter/rate_limiter.hpp"
#include "telemetry/decision_stats.hpp"

namespace headgate::replay {

// The real limiter, with bans and keys of its own that nothing stores.
class Simulation {
 public:
  // The counters must answer before they return.
  Simulation(const PolicyPtr& policy, std::span<const ApiKey> keys, CounterStore& counters,
             const Clock& clock);

  [[nodiscard]] RateLimiter& limiter() { return limiter_; }
  [[nodiscard]] DecisionCounts counts() const { return stats_.counts(); }

  // Puts the bans that decisions have earned in force.
  void flush_bans() { abuse_.bans.flush(); }
  void forget_expired(Instant now);

 private:
  AccountCache account_cache_;
  std::unique_ptr<AccountStore> account_store_;
  ActivePolicy policy_;
  DecisionStats stats_;
  AbuseState abuse_;
  AbuseDetector detector_;
  RateLimiter limiter_;
};

}  // namespace headgate::replay
