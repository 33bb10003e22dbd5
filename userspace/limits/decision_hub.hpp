#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "limits/decision.hpp"
#include "limits/directory.hpp"
#include "limits/registry.hpp"
#include "policy/policy.hpp"

namespace headgate {

struct DecisionCounts {
  struct ByResult {
    std::string tier;
    std::string route;
    Result result = Result::kAllowed;
    std::uint64_t count = 0;
  };
  struct ByShadowLimit {
    std::string limit;
    std::uint64_t would_refuse = 0;
  };
  struct DurationBucket {
    double up_to_seconds = 0;
    std::uint64_t count = 0;  // of this bucket alone
  };
  std::vector<ByResult> decisions;
  std::vector<ByShadowLimit> shadow;
  std::vector<DurationBucket> durations;  // the last is up to infinity
  double duration_sum_seconds = 0;
  std::uint64_t degraded = 0;
  std::uint64_t anomalies_flagged = 0;
  std::uint64_t automatic_bans = 0;
};

struct Anomaly {
  std::string subject;
  double normal_per_minute = 0;
  double current_per_minute = 0;
  Instant since;
};

struct BusyCaller {
  std::string subject;
  double per_minute = 0;
};

// What the deciders of one process share. Any thread may call.
class DecisionHub {
 public:
  struct Hooks {
    // Asks for a call of store_findings() soon, on a thread that may block.
    std::function<void()> findings_waiting;
    // Whether the client is the host itself or in edge.allow. Called from store_findings().
    std::function<bool(const Prefix&)> never_ban;
    // Called by deciders, for a banned address. It must not block.
    std::function<bool(Address)> in_edge_allow;
  };

  DecisionHub(PolicyPtr policy, Directory& directory, Registry& registry, Clock clock, Hooks hooks);
  ~DecisionHub();

  [[nodiscard]] PolicyPtr policy() const;
  // Counts and counters carry over.
  void set_policy(PolicyPtr policy);

  // Writes the bans and promotions that decisions have earned to the registry.
  void store_findings();
  // Once a second: anomalies, log summaries, and forgetting.
  void tick();

  [[nodiscard]] DecisionCounts counts() const;
  [[nodiscard]] std::vector<Anomaly> anomalies() const;
  [[nodiscard]] std::vector<BusyCaller> busiest_callers(std::size_t at_most) const;
  // What the traffic shows to be amiss in the configuration.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  friend class Decider;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
