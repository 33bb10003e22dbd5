#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "base/time.hpp"

namespace headgate {

// Redis's time, as this host follows it on its own steady clock. A step of Redis's clock counts
// once it has lasted, or at once if this host's wall clock agrees. Until then the script goes by
// this estimate, so a brief error refills no quota. Any thread may call.
class RedisClock {
 public:
  // Only tests go by the host's clock alone.
  RedisClock(Clock host_clock, bool uses_redis_time);

  // This host's own time until Redis has answered.
  [[nodiscard]] Instant now() const;
  void observe(Instant redis_time);
  // What records.lua chooses its time by.
  [[nodiscard]] std::string script_argument() const;

 private:
  static constexpr Micros kUnset = Micros::min();

  Clock host_clock_;
  bool uses_redis_time_;
  std::atomic<Micros> ahead_of_steady_ = kUnset;
  std::atomic<Micros> stepped_since_ = kUnset;  // on the steady clock
};

}  // namespace headgate
