#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "abuse/abuse_detector.hpp"
#include "accounts/key_use.hpp"
#include "api/api.hpp"
#include "base/loop_thread.hpp"
#include "counters/counters.hpp"
#include "daemon/reporting.hpp"
#include "limiter/envoy_limiter.hpp"
#include "telemetry/decision_stats.hpp"

namespace headgate {

// The threads that decide. Each has its own loop, store connection and limiter.
class Workers {
 public:
  // A count of 0 means one for each CPU that the process may use.
  Workers(unsigned count, const LimiterInputs& inputs, Counters& counters, DecisionStats& stats,
          AbuseState& abuse, Reporting& reporting, KeyUse& key_use);
  ~Workers() { stop(); }

  void start();
  void stop();

  [[nodiscard]] std::vector<ApiWorker> handles();
  // Any thread may call.
  [[nodiscard]] EnvoyCounts envoy_counts();

 private:
  struct Worker {
    Worker(const LimiterInputs& inputs, Counters& counters, DecisionStats& stats, AbuseState& abuse,
           Reporting& reporting, KeyUse& key_use)
        : store(counters.store_for(thread.loop())),
          detector(abuse, inputs.policy, inputs.account_cache, *store),
          listeners{&stats.new_listener(), &detector, &reporting.history.new_listener(),
                    &reporting.new_quota_watcher(), &key_use.new_listener()},
          limiter(inputs, *store, listeners),
          envoy_limiter(inputs, *store, listeners) {}

    LoopThread thread{"decide"};
    std::unique_ptr<CounterStore> store;
    AbuseDetector detector;
    std::vector<DecisionListener*> listeners;
    RateLimiter limiter;
    EnvoyLimiter envoy_limiter;
  };

  std::deque<Worker> workers_;
};

}  // namespace headgate
