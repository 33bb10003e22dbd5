#pragma once

#include <span>

#include "limits/abuse_detector.hpp"
#include "limits/decider.hpp"
#include "limits/decision_stats.hpp"
#include "limits/directory.hpp"

namespace headgate::replay {

// The real decider, with bans and keys of its own that nothing stores.
class Simulation {
 public:
  // The counters must answer before they return.
  Simulation(const PolicyPtr& policy, std::span<const ApiKey> keys, CounterStore& counters,
             const Clock& clock);

  [[nodiscard]] Decider& decider() { return decider_; }
  [[nodiscard]] DecisionCounts counts() const { return stats_.counts(); }

  // Puts the bans that decisions have earned in force.
  void flush_bans() { abuse_.bans.flush(); }
  void forget_expired(Instant now);

 private:
  Directory directory_;
  std::unique_ptr<Registry> registry_;
  ActivePolicy policy_;
  DecisionStats stats_;
  AbuseState abuse_;
  AbuseDetector detector_;
  Decider decider_;
};

}  // namespace headgate::replay
