#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "edge/floods/flood.hpp"
#include "edge/patterns/pattern_tracker.hpp"

namespace headgate {

struct PatternUpdate {
  std::vector<RulePatterns> rules;  // all that have any
  std::vector<Flood> floods;        // those that go on, and those that have just ended
};

// The floods that spend the rules' shared limits. It reads what the internet sent, and needs no
// privileges.
class LimitFloods {
 public:
  // Due a few times a second. A rule that the batch does not name is forgotten. In `shadow`,
  // patterns are reported and not applied.
  PatternUpdate observe(const SampleBatch& batch, Instant now, bool shadow);

 private:
  struct WatchedRule {
    PatternTracker tracker;
    std::optional<Flood> flood;
    Instant last_seen_at;
  };

  std::map<std::string, WatchedRule> rules_;
};

}  // namespace headgate
