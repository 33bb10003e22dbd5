#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "accounts/account_cache.hpp"
#include "base/json.hpp"
#include "counters/counters.hpp"
#include "daemon/edge_report.hpp"
#include "daemon/paths.hpp"
#include "history/history.hpp"
#include "telemetry/decision_stats.hpp"
#include "webhooks/webhooks.hpp"

namespace headgate {

struct ReloadCounts {
  std::uint64_t applied = 0;
  std::uint64_t refused = 0;
  bool last_was_refused = false;
};

// The whole daemon at one moment. `status`, `stats` and /metrics are views of it.
struct Snapshot {
  Instant at;
  Instant started_at;
  PolicyPtr policy;
  EdgeReport edge;
  DecisionCounts decisions;
  std::size_t anomalies = 0;
  std::uint64_t anomalies_flagged = 0;
  std::uint64_t automatic_bans = 0;
  AccountCache::Totals totals;
  CountersHealth store;
  bool knows_callers = true;
  HistoryHealth history;
  WebhooksHealth webhooks;
  ReloadCounts reloads;
  std::vector<std::string> warnings;
};

inline double unix_seconds(Instant instant) {
  return std::chrono::duration<double>(instant.time_since_epoch()).count();
}

std::string_view name_of(Result result);

// Empty when every interface is attached.
std::string why_not_ready(const EdgeReport& edge);

json::value status_json(const Snapshot& snapshot, const Paths& paths);
json::value stats_json(const Snapshot& snapshot);
json::value top_json(const Snapshot& snapshot, const HeavyHitters& heaviest,
                     const std::vector<BusyCaller>& busiest);

}  // namespace headgate
