#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "model/decision_event.hpp"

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
};

// Decisions in sum. Every name in it comes from the configuration.
struct DecisionSums {
  static constexpr auto kDurationBoundsUs =
      std::to_array<std::int64_t>({10, 50, 100, 250, 500, 1000, 2500, 5000, 10'000, 25'000, 50'000,
                                   100'000, 250'000, 1'000'000});
  using ByResult = std::array<std::uint64_t, 5>;

  std::map<std::string, std::map<std::string, ByResult, std::less<>>, std::less<>>
      by_tier_and_route;
  std::map<std::string, std::uint64_t> by_shadow_limit;
  std::array<std::uint64_t, kDurationBoundsUs.size() + 1> by_duration{};
  Micros total_duration{};
  std::uint64_t degraded = 0;

  void add(const DecisionSums& other);
  [[nodiscard]] DecisionCounts counts() const;
};

using RequestsByCaller = std::map<std::string, std::uint64_t>;

// What one thread has decided. Its lock is all but private, so threads do not slow each other.
class ThreadStats final : public DecisionListener {
 public:
  // All threads draw on one budget of log lines.
  explicit ThreadStats(std::atomic<int>& log_lines_left) : log_lines_left_(log_lines_left) {}

  void expect_subject(std::size_t hash) override {
    __builtin_prefetch(&contenders_[hash % contenders_.size()], 1);
  }
  void on_decision(const DecisionEvent& event) override;

  void add_to(DecisionSums& sums) const;
  // Adds the busiest callers since the last call, and returns how many refusals went unlogged.
  std::uint64_t end_interval(RequestsByCaller& requests);

 private:
  // A Boyer-Moore majority vote among the callers that hash here: a crowd cancels itself out, and a
  // busy caller keeps its place.
  struct Contender {
    std::size_t hash = 0;
    std::uint32_t votes = 0;
    std::uint32_t requests = 0;
    std::string subject;
  };

  void count_caller(std::string_view subject, std::size_t hash);
  bool may_log(std::size_t subject_hash);

  std::atomic<int>& log_lines_left_;
  mutable std::mutex mutex_;
  DecisionSums sums_;
  std::array<Contender, 512> contenders_;
  std::vector<std::size_t> logged_subjects_;
  std::uint64_t unlogged_ = 0;
};

}  // namespace headgate
