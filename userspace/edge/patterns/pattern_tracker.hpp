#pragma once

#include <deque>
#include <span>
#include <vector>

#include "edge/patterns/baseline.hpp"
#include "edge/patterns/pattern_search.hpp"

namespace headgate {

struct TrackedPattern : FoundPattern {
  double share = 0;   // of the refused packets, when it last fitted them
  double idle_s = 0;  // since then
};

// Finds the patterns of the floods on one rule, and drops each when its flood has ended.
class PatternTracker {
 public:
  // The rule's samples of the last `seconds`, which are more than 0.
  void observe(std::span<const PacketSample> samples, double seconds);

  // Empty unless there is a flood.
  [[nodiscard]] std::span<const TrackedPattern> patterns() const { return patterns_; }
  // False while they cover too little to help anyone by being applied.
  [[nodiscard]] bool should_apply() const { return should_apply_; }

 private:
  struct Round {
    std::vector<PacketSample> samples;
    double seconds = 0;
  };
  struct Tally;

  void slide_window(std::span<const PacketSample> samples, double seconds);
  [[nodiscard]] Tally tally() const;
  void retire_patterns(double seconds);
  bool add_pattern();
  void judge_patterns();

  Baseline baseline_;
  std::deque<Round> window_;  // the newest first
  std::vector<TrackedPattern> patterns_;
  bool should_apply_ = false;
};

}  // namespace headgate
