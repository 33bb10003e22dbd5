#pragma once

#include <cstdint>
#include <optional>

#include "base/time.hpp"

namespace headgate {

// What an offset rests on. The values are stored.
enum class ClockBasis : std::uint8_t {
  kWallClock = 0,    // as it has stood for under a minute
  kEstablished = 1,  // some offset has lasted since this boot
  kLastBoot = 2,     // time goes on from where it was then, until the wall clock is believed
};

struct ClockOffset {
  // The wall clock less the time since boot. Only a step changes it, since NTP slews both alike.
  Micros offset{};
  ClockBasis basis = ClockBasis::kWallClock;
  bool operator==(const ClockOffset&) const = default;
};

// Decides which steps of the wall clock to believe, so that a brief error refills no quota and ends
// no ban.
class ClockStepFilter {
 public:
  static constexpr Micros kStepBelievedAfter = std::chrono::minutes(1);

  ClockStepFilter(Micros uptime, Micros offset, ClockOffset believed);

  // Returns the offset to go by. `synchronized` says that NTP vouches for this one.
  Micros observe(Micros uptime, Micros offset, bool synchronized = false);
  [[nodiscard]] ClockOffset believed() const { return {believed_, basis_}; }

 private:
  [[nodiscard]] bool is_credible_after_boot(Micros uptime, Micros offset) const;

  Micros believed_;
  ClockBasis basis_;
  Micros seen_;
  Micros seen_since_uptime_;
  std::optional<Micros> given_up_;  // the unestablished offset that a step back replaced
};

// What system_now() goes by, and a way to carry that over a restart.
ClockOffset believed_clock_offset();
void resume_clock(ClockOffset believed);
// Over a reboot, after which only the time that had been reached is certain.
void resume_clock_from(Instant reached);

}  // namespace headgate
