#pragma once

#include <algorithm>
#include <chrono>
#include <random>

#include "base/random.hpp"
#include "base/time.hpp"

namespace headgate {

// The pauses between attempts to connect: exponential, and with jitter, so that a fleet does not
// return to a restarted server in step.
class Backoff {
 public:
  // There is none after a connection that had lasted.
  Micros next(bool had_lasted) {
    thread_local std::minstd_rand random(random_u64());
    pause_ = had_lasted ? Micros() : std::clamp(pause_ * 2, kFirst, kLongest);
    return Micros(std::uniform_int_distribution(pause_.count() / 2, pause_.count())(random));
  }

 private:
  static constexpr Micros kFirst = std::chrono::milliseconds(20);
  static constexpr Micros kLongest = std::chrono::milliseconds(400);

  Micros pause_{};
};

}  // namespace headgate
