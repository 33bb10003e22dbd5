#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "telemetry/thread_stats.hpp"

namespace headgate {

struct BusyCaller {
  std::string subject;
  double per_minute = 0;
};

// The statistics of all deciding threads. Any thread may call.
class DecisionStats {
 public:
  explicit DecisionStats(Instant now) : ticked_at_(now) {}

  // For one thread. It lasts as long as this object.
  DecisionListener& new_listener();

  // Once a second: ends an interval of the busiest callers and of the log's budget.
  void tick(Instant now);

  [[nodiscard]] DecisionCounts counts() const;
  [[nodiscard]] std::vector<BusyCaller> busiest_callers(std::size_t at_most) const;

 private:
  static constexpr int kLogLinesPerTick = 20;

  struct Interval {
    Instant began_at;
    RequestsByCaller requests;
  };

  std::atomic<int> log_lines_left_ = kLogLinesPerTick;
  mutable std::mutex mutex_;  // guards what follows
  std::deque<ThreadStats> threads_;
  std::deque<Interval> recent_;
  Instant ticked_at_;
};

}  // namespace headgate
