#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "geo/network_table.hpp"
#include "headgate/patterns.h"

// What the loader hands to the search for patterns, and what it gets back.
namespace headgate {

// How a packet fared at its rule's shared limits.
enum class SharedOutcome : std::uint8_t {
  kCalm,  // passed, with tokens to spare
  kBusy,  // passed a limit that is spent, or nearly
  kRefused,
};

struct PacketSample {
  hg_headers headers{};
  Origin origin;
  float weight = 1;  // the packets that it stands for
  // Of the widest prefix around the source that has this origin throughout, as in Prefix.
  std::uint8_t origin_length = 128;
  SharedOutcome outcome = SharedOutcome::kCalm;
};

struct RuleSamples {
  std::string rule;
  std::vector<PacketSample> samples;
};

// Of the packets that met a shared limit since the last batch.
struct SampleBatch {
  double seconds = 0;
  std::vector<RuleSamples> rules;
};

// A pattern as the program needs it, but for the origin, whose number only the loader knows.
struct PatternMatcher {
  hg_pattern headers{};
  Origin origin;  // a part that is unknown matches any
};

struct RulePatterns {
  std::string rule;
  std::vector<PatternMatcher> matchers;
};

}  // namespace headgate
