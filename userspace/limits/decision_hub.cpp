#include "limits/decision_hub.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "limits/hub_state.hpp"

namespace headgate {
namespace {

constexpr std::size_t kRecentTicks = 5;

}  // namespace

DecisionHub::State::State(PolicyPtr first_policy, const Directory& directory, Registry& registry,
                          Clock clock, Hooks hooks)
    : directory(directory),
      registry(registry),
      clock(std::move(clock)),
      in_edge_allow(hooks.in_edge_allow),
      findings(directory, registry, std::move(hooks)),
      newest_policy(first_policy.get()),
      policy(std::move(first_policy)),
      ticked_at(this->clock()) {}

DecisionTally& DecisionHub::State::new_tally() {
  const std::scoped_lock lock(mutex);
  return tallies.emplace_back(log_lines_left);
}

DecisionHub::DecisionHub(PolicyPtr policy, Directory& directory, Registry& registry, Clock clock,
                         Hooks hooks)
    : state_(std::make_unique<State>(std::move(policy), directory, registry, std::move(clock),
                                     std::move(hooks))) {}

DecisionHub::~DecisionHub() = default;

PolicyPtr DecisionHub::policy() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->policy;
}

void DecisionHub::set_policy(PolicyPtr policy) {
  const std::scoped_lock lock(state_->mutex);
  state_->policy = std::move(policy);
  state_->newest_policy = state_->policy.get();
}

void DecisionHub::store_findings() { state_->findings.store(*policy(), state_->clock()); }

void DecisionHub::tick() {
  const Instant now = state_->clock();
  state_->anomalies.tick(now);
  state_->unlisted_proxies.log_new(policy()->clients.proxies, now);

  const std::scoped_lock lock(state_->mutex);
  if (state_->recent.size() == kRecentTicks) state_->recent.pop_front();
  State::Interval& interval = state_->recent.emplace_back();
  interval.began_at = std::exchange(state_->ticked_at, now);
  std::uint64_t unlogged = 0;
  for (DecisionTally& tally : state_->tallies) unlogged += tally.end_interval(interval.requests);
  state_->log_lines_left = State::kLogLinesPerTick;
  if (unlogged != 0) spdlog::info("further refusals were not logged count={}", unlogged);
}

DecisionCounts DecisionHub::counts() const {
  DecisionSums sums;
  {
    const std::scoped_lock lock(state_->mutex);
    for (const DecisionTally& tally : state_->tallies) tally.add_to(sums);
  }
  DecisionCounts counts = sums.counts();
  counts.anomalies_flagged = state_->anomalies.ever_flagged();
  counts.automatic_bans = state_->findings.bans_issued();
  return counts;
}

std::vector<Anomaly> DecisionHub::anomalies() const { return state_->anomalies.flagged(); }

std::vector<std::string> DecisionHub::warnings() const {
  return state_->unlisted_proxies.warnings(policy()->clients.proxies, state_->clock());
}

std::vector<BusyCaller> DecisionHub::busiest_callers(std::size_t at_most) const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->recent.empty()) return {};
  const std::chrono::duration<double, std::ratio<60>> span =
      state_->ticked_at - state_->recent.front().began_at;
  if (span.count() <= 0) return {};
  RequestsByCaller requests;
  for (const State::Interval& interval : state_->recent) {
    for (const auto& [subject, count] : interval.requests) requests[subject] += count;
  }
  std::vector<BusyCaller> callers;
  callers.reserve(requests.size());
  for (const auto& [subject, count] : requests)
    callers.push_back({subject, static_cast<double>(count) / span.count()});
  std::ranges::stable_sort(callers, std::greater(), &BusyCaller::per_minute);
  callers.resize(std::min(callers.size(), at_most));
  return callers;
}

}  // namespace headgate
