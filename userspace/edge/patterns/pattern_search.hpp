#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "edge/patterns/pattern.hpp"

namespace headgate {

inline constexpr std::size_t kMaxSurgeSamples = 1024;
inline constexpr std::size_t kMaxBaselineSamples = 2048;
// Fewer say nothing, of a pattern or of the traffic before it.
inline constexpr std::size_t kLeastSamples = 24;
// A pattern is at least this many times as common in the surge as before it.
inline constexpr double kLeastLift = 3;

struct FoundPattern {
  Pattern pattern;
  double baseline_share = 0;  // that fits it
};

// What a tenth or more of `surge` has in common that `baseline` lacks, if anything. Samples beyond
// the limits above are ignored.
std::optional<FoundPattern> find_pattern(std::span<const PacketSample> surge,
                                         std::span<const PacketSample> baseline);

}  // namespace headgate
