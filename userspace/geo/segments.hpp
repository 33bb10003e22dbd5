#pragma once

// Building NetworkTable::segments.

#include <vector>

#include "geo/network_table.hpp"

namespace headgate {

using Segments = std::vector<NetworkSegment>;

// Gives `origin` to all addresses from `first` on. `first` is not below that of an earlier call.
void append_segment(Segments& segments, Address first, Origin origin);

struct OriginRange {
  Range range;
  Origin origin;
};

// The ranges come in any order. A range inside another wins there; of two that partly overlap, the
// one that starts later; of two equal ones, the later in the list.
Segments flatten_ranges(std::vector<OriginRange> ranges);

// `upper`, with the ASNs and countries that it lacks taken from `lower`.
Segments overlay_segments(Segments lower, Segments upper);

}  // namespace headgate
