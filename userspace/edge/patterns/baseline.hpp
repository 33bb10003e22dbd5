#pragma once

#include <deque>
#include <random>
#include <span>
#include <vector>

#include "edge/patterns/packet_sample.hpp"

namespace headgate {

// A sample of one rule's traffic in the last minutes in which its limits had room.
class Baseline {
 public:
  void observe(std::span<const PacketSample> samples, double seconds);

  [[nodiscard]] std::span<const PacketSample> samples() const { return samples_; }
  [[nodiscard]] double packets_per_s() const { return packets_per_s_; }

 private:
  struct Round {
    std::vector<PacketSample> samples;
    double packets = 0;
    double seconds = 0;
  };

  void admit(const Round& round);

  // A flood's first packets still find tokens, so a round waits to see what follows it.
  std::deque<Round> waiting_;
  double waiting_s_ = 0;
  std::vector<PacketSample> samples_;
  double packets_per_s_ = 0;
  std::minstd_rand random_;
};

}  // namespace headgate
