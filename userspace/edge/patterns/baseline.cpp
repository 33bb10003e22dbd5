#include "edge/patterns/baseline.hpp"

#include <algorithm>
#include <iterator>

#include "edge/patterns/pattern_search.hpp"

namespace headgate {
namespace {

constexpr double kWaitSeconds = 1;
constexpr double kRateSeconds = 10;
// Once it is full it renews itself in about two minutes, so a flood that builds up slowly is still
// compared with what came before.
constexpr double kFillingSamplesPerSecond = 256;
constexpr double kRenewingSamplesPerSecond = 16;

}  // namespace

void Baseline::observe(std::span<const PacketSample> samples, double seconds) {
  Round round{.seconds = seconds};
  double other_packets = 0;
  for (const PacketSample& sample : samples) {
    const bool is_calm = sample.outcome == SharedOutcome::kCalm;
    (is_calm ? round.packets : other_packets) += sample.weight;
    if (is_calm) round.samples.push_back(sample);
  }
  if (other_packets > round.packets) {
    waiting_.clear();
    waiting_s_ = 0;
    return;
  }
  waiting_.push_back(std::move(round));
  for (waiting_s_ += seconds; waiting_s_ - waiting_.front().seconds >= kWaitSeconds;
       waiting_.pop_front()) {
    admit(waiting_.front());
    waiting_s_ -= waiting_.front().seconds;
  }
}

void Baseline::admit(const Round& round) {
  const double share = samples_.empty() ? 1 : std::min(1.0, round.seconds / kRateSeconds);
  packets_per_s_ += share * (round.packets / round.seconds - packets_per_s_);

  const double per_s =
      samples_.size() < kMaxBaselineSamples ? kFillingSamplesPerSecond : kRenewingSamplesPerSecond;
  std::vector<PacketSample> chosen;
  std::ranges::sample(round.samples, std::back_inserter(chosen),
                      static_cast<std::ptrdiff_t>(per_s * round.seconds) + 1, random_);
  for (const PacketSample& sample : chosen) {
    if (samples_.size() < kMaxBaselineSamples) {
      samples_.push_back(sample);
    } else {
      samples_[random_() % samples_.size()] = sample;
    }
  }
}

}  // namespace headgate
