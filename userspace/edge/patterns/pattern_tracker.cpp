#include "edge/patterns/pattern_tracker.hpp"

#include <algorithm>

namespace headgate {
namespace {

constexpr double kWindowSeconds = 2;
constexpr std::size_t kEnoughSamples = 400;
constexpr double kLapseSeconds = 2;
// Traffic at this many times its limit is served so seldom that none of it can be of use.
constexpr double kOverwhelming = 4;

}  // namespace

// Of the window, in packets.
struct PatternTracker::Tally {
  double seconds = 0;
  double calm = 0;
  double passed = 0;  // by busy limits, and so what those allow
  double refused = 0;
  double fitting = 0;                      // of the last two
  std::vector<double> refused_by_pattern;  // each counts for the first that it fits
  std::vector<PacketSample> unexplained;   // refused, and fit none

  [[nodiscard]] double others() const { return passed + refused - fitting; }
  [[nodiscard]] double share_of(std::size_t pattern) const {
    return refused == 0 ? 0 : refused_by_pattern[pattern] / refused;
  }
};

void PatternTracker::observe(std::span<const PacketSample> samples, double seconds) {
  baseline_.observe(samples, seconds);
  slide_window(samples, seconds);
  const bool is_refusing =
      std::ranges::count(samples, SharedOutcome::kRefused, &PacketSample::outcome) != 0;
  if (patterns_.empty() && !is_refusing) return;
  retire_patterns(seconds);
  for (int i = 0; is_refusing && i < HG_PATTERNS_PER_RULE && add_pattern(); ++i) {
  }
  judge_patterns();
}

// As short as gives enough samples, so that a flood that changes is soon seen as it is now.
void PatternTracker::slide_window(std::span<const PacketSample> samples, double seconds) {
  window_.push_front({{samples.begin(), samples.end()}, seconds});
  std::size_t rounds = 0;
  std::size_t count = 0;
  for (double age_s = 0;
       rounds < window_.size() && age_s < kWindowSeconds && count < kEnoughSamples; ++rounds) {
    age_s += window_[rounds].seconds;
    count += window_[rounds].samples.size();
  }
  window_.resize(rounds);
}

PatternTracker::Tally PatternTracker::tally() const {
  Tally tally{.refused_by_pattern = std::vector<double>(patterns_.size())};
  for (const Round& round : window_) {
    tally.seconds += round.seconds;
    for (const PacketSample& sample : round.samples) {
      if (sample.outcome == SharedOutcome::kCalm) {
        tally.calm += sample.weight;
        continue;
      }
      const auto fitted =
          std::ranges::find_if(patterns_, [&](const auto& it) { return it.pattern.fits(sample); });
      if (fitted != patterns_.end()) tally.fitting += sample.weight;
      if (sample.outcome == SharedOutcome::kBusy) {
        tally.passed += sample.weight;
        continue;
      }
      tally.refused += sample.weight;
      if (fitted == patterns_.end()) {
        tally.unexplained.push_back(sample);
      } else {
        tally.refused_by_pattern[fitted - patterns_.begin()] += sample.weight;
      }
    }
  }
  return tally;
}

void PatternTracker::retire_patterns(double seconds) {
  const Tally now = tally();
  for (std::size_t i = 0; i < patterns_.size(); ++i) {
    // Real traffic that happens to fit must not keep it alive.
    const bool is_alive = now.share_of(i) > kLeastLift * patterns_[i].baseline_share &&
                          now.refused_by_pattern[i] > 0.01 * (now.refused + now.passed);
    patterns_[i].idle_s = is_alive ? 0 : patterns_[i].idle_s + seconds;
  }
  std::erase_if(patterns_, [](const TrackedPattern& it) { return it.idle_s >= kLapseSeconds; });
}

// Real newcomers are refused too, and differ from those who were there. They must not become a
// pattern, so the search ends once the limit has room for the rest, and passes over what is small.
bool PatternTracker::add_pattern() {
  const Tally now = tally();
  if (now.others() <= now.passed) return false;
  std::optional<FoundPattern> found = find_pattern(now.unexplained, baseline_.samples());
  if (!found) return false;
  double refused = 0;
  for (const PacketSample& sample : now.unexplained)
    if (found->pattern.fits(sample)) refused += sample.weight;
  const bool has_baseline = baseline_.samples().size() >= kLeastSamples;
  if (refused < (has_baseline ? std::min(now.passed, now.refused) / 2 : kOverwhelming * now.passed))
    return false;

  if (patterns_.size() == HG_PATTERNS_PER_RULE) {
    const auto idlest = std::ranges::max_element(patterns_, {}, &TrackedPattern::idle_s);
    if (idlest->idle_s == 0) return false;
    patterns_.erase(idlest);
  }
  patterns_.push_back({std::move(*found)});
  return true;
}

// Patterns that cover only a part of a surge would starve that part for the sake of the rest, and
// both may be real users.
void PatternTracker::judge_patterns() {
  const Tally now = tally();
  double covered = 0;
  for (std::size_t i = 0; i < patterns_.size(); ++i) {
    covered += now.share_of(i);
    if (patterns_[i].idle_s == 0) patterns_[i].share = now.share_of(i);
  }
  const bool is_overwhelming = now.fitting >= kOverwhelming * now.passed;
  const bool rest_is_as_before =
      now.calm + now.others() <= 1.25 * baseline_.packets_per_s() * now.seconds;
  should_apply_ = !patterns_.empty() && (should_apply_ || covered >= 0.9 || rest_is_as_before ||
                                         (is_overwhelming && now.others() <= now.passed));
  if (should_apply_) return;
  // Still worth telling, for an upstream filter, if it cannot be chance.
  std::erase_if(patterns_, [&](const TrackedPattern& it) {
    const auto is_exact = [](const Condition& condition) {
      return condition.first == condition.last && condition.field->kind != FieldKind::kVersion;
    };
    return std::ranges::none_of(it.pattern.conditions, is_exact) || !is_overwhelming ||
           it.share < 0.25 || it.baseline_share > 0.01;
  });
}

}  // namespace headgate
