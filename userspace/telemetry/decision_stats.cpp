#include "telemetry/decision_stats.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace headgate {
namespace {

constexpr std::size_t kRecentTicks = 5;

}  // namespace

DecisionListener& DecisionStats::new_listener() {
  const std::scoped_lock lock(mutex_);
  return threads_.emplace_back(log_lines_left_);
}

void DecisionStats::tick(Instant now) {
  const std::scoped_lock lock(mutex_);
  if (recent_.size() == kRecentTicks) recent_.pop_front();
  Interval& interval = recent_.emplace_back();
  interval.began_at = std::exchange(ticked_at_, now);
  std::uint64_t unlogged = 0;
  for (ThreadStats& thread : threads_) unlogged += thread.end_interval(interval.requests);
  log_lines_left_ = kLogLinesPerTick;
  if (unlogged != 0) spdlog::info("further refusals were not logged count={}", unlogged);
}

DecisionCounts DecisionStats::counts() const {
  DecisionSums sums;
  const std::scoped_lock lock(mutex_);
  for (const ThreadStats& thread : threads_) thread.add_to(sums);
  return sums.counts();
}

std::vector<BusyCaller> DecisionStats::busiest_callers(std::size_t at_most) const {
  const std::scoped_lock lock(mutex_);
  if (recent_.empty()) return {};
  const std::chrono::duration<double, std::ratio<60>> span = ticked_at_ - recent_.front().began_at;
  if (span.count() <= 0) return {};
  RequestsByCaller requests;
  for (const Interval& interval : recent_) {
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
