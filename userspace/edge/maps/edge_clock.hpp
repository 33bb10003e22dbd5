#pragma once

#include <cstdint>
#include <functional>

#include "base/time.hpp"

namespace headgate {

// One moment, on the program's clock and on the calendar.
struct EdgeTime {
  std::uint64_t monotonic_ns = 0;
  Instant wall;
};

using EdgeClock = std::function<EdgeTime()>;

// The steady clock is CLOCK_MONOTONIC, which is what bpf_ktime_get_ns() reads.
inline EdgeTime live_edge_time() {
  const std::chrono::nanoseconds uptime = std::chrono::steady_clock::now().time_since_epoch();
  return {static_cast<std::uint64_t>(uptime.count()), system_now()};
}

}  // namespace headgate
