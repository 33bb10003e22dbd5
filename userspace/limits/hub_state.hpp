#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "limits/anomaly_watch.hpp"
#include "limits/decision_hub.hpp"
#include "limits/decision_tally.hpp"
#include "limits/findings.hpp"
#include "limits/unlisted_proxies.hpp"

namespace headgate {

// The part of the hub that only deciders see.
struct DecisionHub::State {
  static constexpr int kLogLinesPerTick = 20;

  struct Interval {
    Instant began_at;
    RequestsByCaller requests;
  };

  State(PolicyPtr first_policy, const Directory& directory, Registry& registry, Clock clock,
        Hooks hooks);

  // It lasts as long as the hub.
  DecisionTally& new_tally();

  AnomalyWatch anomalies;
  const Directory& directory;
  const Registry& registry;
  const Clock clock;
  const std::function<bool(Address)> in_edge_allow;
  Findings findings;
  UnlistedProxies unlisted_proxies;
  // Read on every decision, so that the mutex is not.
  std::atomic<const Policy*> newest_policy;
  std::atomic<int> log_lines_left = kLogLinesPerTick;

  std::mutex mutex;  // guards what follows
  PolicyPtr policy;
  std::deque<DecisionTally> tallies;
  std::deque<Interval> recent;
  Instant ticked_at;
};

}  // namespace headgate
