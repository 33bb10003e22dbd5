#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <vector>

#include "base/time.hpp"

namespace headgate::memcached {

// The time that counters in Memcached go by. Memcached tells only whole seconds, so it is this
// host's own, kept within a tolerance of the nearest server's. One host with a wrong clock can
// therefore not end the others' windows. Any thread may call.
class SharedClock {
 public:
  static constexpr Micros kTolerance = std::chrono::seconds(2);

  // Only tests go by the host's clock alone.
  SharedClock(Clock host_clock, std::size_t servers, bool follows_servers);

  [[nodiscard]] Instant now() const;
  void observe(std::size_t server, Instant server_time);

 private:
  static constexpr Micros kUnset = Micros::min();

  Clock host_clock_;
  std::vector<std::atomic<Micros>> ahead_of_steady_;  // of each server
};

}  // namespace headgate::memcached
