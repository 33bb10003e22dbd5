#include "host.hpp"

#include <fmt/format.h>

namespace headgate::test {

HistoryHost::HistoryHost(const Instant& now, const HistoryPolicy& limits, const RedisServer* server)
    : policy(std::make_shared<Policy>(Policy{.history = limits})), now_(now) {
  if (server != nullptr) redis.emplace(server->policy()).start();
  restart(true);
}

void HistoryHost::restart(bool killed) {
  if (!killed) history->stop();
  history.reset();
  history.emplace(folder.path(), policy, accounts,
                  FleetLink{redis ? &*redis : nullptr, [this] { return cut_off; }},
                  [this] { return now_; });
  listener = &history->new_listener();
}

void HistoryHost::use(const UsageOwner& owner, std::int64_t cost, std::optional<Instant> at) {
  std::string packed;
  owner.pack(packed);
  listener->on_usage({.owner = packed, .at = at.value_or(now_), .allowed = !at, .cost = cost});
}

void HistoryHost::tick() {
  history->save();
  history->tidy();
  history->share();
}

Costs HistoryHost::costs(const HourRange& range, ExportGrouping grouping) const {
  const UsageExport usage({history->file(), policy.get()->history, now_, range}, grouping);
  EXPECT_FALSE(usage.damaged());
  Costs costs;
  usage.visit([&](const UsageExport::Row& row) {
    costs[fmt::format("{}/{}/{}", row.subject, row.tenant, row.tier)] += row.amounts.cost;
  });
  return costs;
}

}  // namespace headgate::test
