#pragma once

#include <optional>

#include "base/time.hpp"

namespace headgate {

struct ClockOffset {
  // The wall clock less the time since boot. Only a step changes it, since NTP slews both alike.
  Micros offset{};
  bool established = false;  // some offset has lasted since this boot
  bool operator==(const ClockOffset&) const = default;
};

// Decides which steps of the wall clock to believe, so that a brief error refills no quota and ends
// no ban.
class ClockStepFilter {
 public:
  static constexpr Micros kStepBelievedAfter = std::chrono::minutes(1);

  ClockStepFilter(Micros uptime, Micros offset, ClockOffset believed);

  // Returns the offset to go by.
  Micros observe(Micros uptime, Micros offset);
  [[nodiscard]] ClockOffset believed() const { return {believed_, established_}; }

 private:
  Micros believed_;
  bool established_;
  Micros seen_;
  Micros seen_since_uptime_;
  std::optional<Micros> given_up_;  // the unestablished offset that a step back replaced
};

// What system_now() goes by, and a way to carry that over a restart.
ClockOffset believed_clock_offset();
void resume_clock(ClockOffset believed);

}  // namespace headgate
