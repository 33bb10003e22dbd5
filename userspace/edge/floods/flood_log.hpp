#pragma once

#include <deque>
#include <string>
#include <vector>

#include "edge/floods/flood.hpp"

namespace headgate {

// The floods that are going on and the latest that have ended. It logs each start and end.
class FloodLog {
 public:
  // Adds the flood, or replaces the one with its id.
  void record(const Flood& flood);
  // Adds one that an earlier daemon has logged.
  void restore(const Flood& flood);
  // Newest first.
  [[nodiscard]] std::vector<Flood> floods() const { return {floods_.begin(), floods_.end()}; }

 private:
  std::deque<Flood> floods_;
};

}  // namespace headgate
