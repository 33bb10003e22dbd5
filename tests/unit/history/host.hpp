#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "history/history.hpp"
#include "history/usage_report.hpp"
#include "model/usage_event.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

namespace headgate::test {

// A midnight far ahead, so that a real Redis expires nothing during a test.
inline constexpr Hour kFirstHour = std::chrono::sys_days{std::chrono::year(2091) / 3 / 1};
inline constexpr HourRange kAllTime{kFirstHour, kFirstHour + std::chrono::days(1000)};

// "SUBJECT/TENANT/TIER", and its cost.
using Costs = std::map<std::string, std::int64_t>;

// One daemon's history, without its threads.
class HistoryHost {
 public:
  HistoryHost(const Instant& now, const HistoryPolicy& limits, const RedisServer* server = nullptr);

  // As a clean stop would, unless `killed`.
  void restart(bool killed = false);
  void use(const UsageOwner& owner, std::int64_t cost = 1, std::optional<Instant> at = {});
  // What the threads do in a second.
  void tick();
  [[nodiscard]] Costs costs(const HourRange& range = kAllTime, ExportGrouping grouping = {}) const;

  Scratch folder;
  AccountCache accounts;
  ActivePolicy policy;
  std::string cut_off;  // why it cannot use Redis
  std::optional<redis::BlockingClient> redis;
  std::optional<History> history;
  DecisionListener* listener = nullptr;

 private:
  const Instant& now_;
};

}  // namespace headgate::test
