#include "telemetry/thread_stats.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

// Makes a string only for a name that is new.
template <typename Map>
auto& find_or_add(Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : map[std::string(name)];
}

void log_refusal(const Decision& decision, const Limit* shadow) {
  const auto log = [&](std::string_view event, std::string_view cause) {
    spdlog::info(R"({} subject="{}" tier="{}" route="{}" {})", event, printable(decision.subject),
                 decision.tier, decision.route, cause);
  };
  if (decision.result == Result::kBanned) return log("refused", R"(cause="ban")");
  if (decision.result == Result::kUnavailable) return log("refused", R"(cause="store")");
  if (decision.result == Result::kForbidden)
    return log("refused", fmt::format(R"(cause="{}")", name_of(decision.denial)));
  const bool refused = decision.result == Result::kRefused;
  const Limit* limit =
      refused && decision.most_restrictive != nullptr ? decision.most_restrictive->limit : shadow;
  log(refused ? "refused" : "would refuse",
      fmt::format(R"(cause="limit" limit="{}")", limit != nullptr ? limit->name : ""));
}

}  // namespace

void DecisionSums::add(const DecisionSums& other) {
  const auto add_each = [](auto& to, const auto& from) {
    std::ranges::transform(to, from, to.begin(), std::plus());
  };
  for (const auto& [tier, routes] : other.by_tier_and_route) {
    for (const auto& [route, row] : routes) add_each(by_tier_and_route[tier][route], row);
  }
  for (const auto& [name, count] : other.by_shadow_limit) by_shadow_limit[name] += count;
  add_each(by_duration, other.by_duration);
  total_duration += other.total_duration;
  degraded += other.degraded;
}

DecisionCounts DecisionSums::counts() const {
  DecisionCounts counts{
      .duration_sum_seconds = std::chrono::duration<double>(total_duration).count(),
      .degraded = degraded};
  for (const auto& [tier, routes] : by_tier_and_route) {
    for (const auto& [route, row] : routes) {
      for (std::size_t result = 0; result < row.size(); ++result)
        counts.decisions.push_back({tier, route, Result(result), row[result]});
    }
  }
  for (const auto& [name, count] : by_shadow_limit) counts.shadow.push_back({name, count});
  for (std::size_t bucket = 0; bucket < kDurationBoundsUs.size(); ++bucket) {
    counts.durations.push_back(
        {static_cast<double>(kDurationBoundsUs[bucket]) / 1e6, by_duration[bucket]});
  }
  counts.durations.push_back({std::numeric_limits<double>::infinity(), by_duration.back()});
  return counts;
}

void ThreadStats::on_decision(const DecisionEvent& event) {
  const Decision& decision = event.decision;
  std::unique_lock lock(mutex_);
  auto& row = find_or_add(find_or_add(sums_.by_tier_and_route, decision.tier), decision.route);
  ++row[static_cast<std::size_t>(decision.result)];
  const auto& bounds = DecisionSums::kDurationBoundsUs;
  ++sums_.by_duration[std::ranges::lower_bound(bounds, event.took.count()) - bounds.begin()];
  sums_.total_duration += event.took;
  sums_.degraded += decision.degraded ? 1 : 0;
  count_caller(decision.subject, event.subject_hash);
  for (const Limit* limit : event.shadow_refusals) ++sums_.by_shadow_limit[limit->name];

  const Limit* shadow = event.shadow_refusals.empty() ? nullptr : event.shadow_refusals.back();
  if ((decision.result == Result::kAllowed && shadow == nullptr) || !may_log(event.subject_hash))
    return;
  lock.unlock();
  log_refusal(decision, shadow);
}

void ThreadStats::count_caller(std::string_view subject, std::size_t hash) {
  Contender& contender = contenders_[hash % contenders_.size()];
  if (contender.votes == 0 && contender.hash != hash) {
    contender.hash = hash;
    contender.requests = 0;
    contender.subject = subject;
  }
  if (contender.hash != hash) {
    --contender.votes;
    return;
  }
  ++contender.votes;
  ++contender.requests;
}

// One line for a caller in an interval, so that the loudest does not use up the budget.
bool ThreadStats::may_log(std::size_t subject_hash) {
  if (log_lines_left_.load(std::memory_order_relaxed) <= 0 ||
      std::ranges::count(logged_subjects_, subject_hash) != 0 ||
      log_lines_left_.fetch_sub(1) <= 0) {
    ++unlogged_;
    return false;
  }
  logged_subjects_.push_back(subject_hash);
  return true;
}

void ThreadStats::add_to(DecisionSums& sums) const {
  const std::scoped_lock lock(mutex_);
  sums.add(sums_);
}

std::uint64_t ThreadStats::end_interval(RequestsByCaller& requests) {
  const std::scoped_lock lock(mutex_);
  for (Contender& contender : contenders_) {
    if (contender.requests != 0) requests[contender.subject] += contender.requests;
    contender.votes = contender.requests = 0;
  }
  logged_subjects_.clear();
  return std::exchange(unlogged_, 0);
}

}  // namespace headgate
