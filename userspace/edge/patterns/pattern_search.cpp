// Rule induction, as in CN2 and RIPPER. Every value that is frequent in the surge is a candidate
// condition, and is worth the bits of surprise that it holds for the baseline. From each of the
// best, a conjunction is grown greedily for the largest product of its packets and its bits. So a
// pattern names all that its flood keeps constant and real traffic does not, and two floods get
// two exact patterns rather than one vague one.
#include "edge/patterns/pattern_search.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

namespace headgate {
namespace {

using SurgeSet = std::bitset<kMaxSurgeSamples>;
using BaselineSet = std::bitset<kMaxBaselineSamples>;
using FieldValues = std::vector<std::optional<Uint128>>;  // by sample

constexpr double kMostBits = 8;
constexpr double kLeastBits = 0.15;  // what nine in ten packets had before is no news
// Real traffic may well move into a range or an origin, and payload bytes come by the dozen.
constexpr double kWeakShareOfBits = 0.2;
constexpr double kMostBaselineShare = 0.25;
constexpr double kNegligibleShare = 0.005;
constexpr std::size_t kSeeds = 24;
constexpr std::size_t kNetworksInFilter = 32;

bool is_origin(const HeaderField& field) {
  return field.kind == FieldKind::kAsn || field.kind == FieldKind::kCountry;
}

struct Candidate {
  Condition condition;
  SurgeSet surge;
  BaselineSet baseline;
  double bits = 0;

  [[nodiscard]] bool is_vague() const {
    return condition.first != condition.last || is_origin(*condition.field);
  }
};

struct Conjunction {
  std::vector<const Candidate*> parts;
  SurgeSet surge = ~SurgeSet();
  BaselineSet baseline = ~BaselineSet();
  double bits = 0;

  void add(const Candidate& part) {
    parts.push_back(&part);
    surge &= part.surge;
    baseline &= part.baseline;
    bits += part.bits;
  }
  [[nodiscard]] bool asks_of(const HeaderField* field) const {
    return std::ranges::any_of(parts, [&](const auto* it) { return it->condition.field == field; });
  }
  [[nodiscard]] double score() const { return static_cast<double>(surge.count()) * bits; }
};

FieldValues values_of(const HeaderField& field, std::span<const PacketSample> samples) {
  FieldValues values;
  values.reserve(samples.size());
  for (const PacketSample& sample : samples) values.push_back(field.value_in(sample));
  return values;
}

template <typename Set>
Set samples_within(const FieldValues& values, const Condition& condition) {
  Set set;
  for (std::size_t i = 0; i < values.size(); ++i)
    if (values[i] && condition.first <= *values[i] && *values[i] <= condition.last) set.set(i);
  return set;
}

// The values, and for an address the prefixes, that at least `least` samples have.
std::vector<Condition> frequent_values(const HeaderField& field, const FieldValues& values,
                                       std::size_t least) {
  std::vector<Uint128> sorted;
  for (const auto& value : values)
    if (value) sorted.push_back(*value);
  if (sorted.size() < least) return {};
  std::sort(sorted.data(), sorted.data() + sorted.size());

  std::vector<Condition> frequent;
  const int most_host_bits = field.kind != FieldKind::kAddress ? 0 : field.version == 4 ? 24 : 112;
  std::vector<std::pair<std::size_t, std::size_t>> runs;  // so that only the longest prefix counts
  for (int host_bits = 0; host_bits <= most_host_bits; host_bits += field.version == 4 ? 1 : 4) {
    const Uint128 rest = (Uint128{1} << host_bits) - 1;
    for (std::size_t first = 0, end = 0; first < sorted.size(); first = end) {
      while (end < sorted.size() && (sorted[end] | rest) == (sorted[first] | rest)) ++end;
      if (end - first < least || std::ranges::count(runs, std::pair(first, end)) != 0) continue;
      runs.emplace_back(first, end);
      frequent.push_back({&field, sorted[first] & ~rest, sorted[first] | rest});
    }
  }
  return frequent;
}

// The range that holds the most of the surge and the least of the baseline, by Kadane's algorithm.
Condition best_range(const HeaderField& field, const FieldValues& surge,
                     const FieldValues& baseline) {
  std::map<Uint128, double> gains;
  for (const auto& value : surge)
    if (value) gains[*value] += 1 / static_cast<double>(surge.size());
  for (const auto& value : baseline)
    if (value) gains[*value] -= kLeastLift / static_cast<double>(baseline.size());

  Condition best{&field};
  double best_gain = 0;
  double gain = 0;
  Uint128 first = 0;
  for (const auto& [value, more] : gains) {
    if (gain <= 0) first = value;
    gain = std::max(gain, 0.0) + more;
    if (gain > best_gain) {
      best = {&field, first, value};
      best_gain = gain;
    }
  }
  // A sample falls short of the ends of a wide range by a few of its own gaps.
  const Uint128 margin = (best.last - best.first) * 4 / surge.size();
  return {&field, best.first - std::min(best.first, margin), best.last + margin};
}

class Search {
 public:
  Search(std::span<const PacketSample> surge, std::span<const PacketSample> baseline)
      : surge_(surge.first(std::min(surge.size(), kMaxSurgeSamples))),
        baseline_(baseline.first(
            baseline.size() < kLeastSamples ? 0 : std::min(baseline.size(), kMaxBaselineSamples))),
        least_(std::max(kLeastSamples, surge_.size() / 10)) {
    for (const HeaderField& field : header_fields()) add_candidates(field);
    std::ranges::stable_sort(candidates_, std::greater(), [](const Candidate& it) {
      return static_cast<double>(it.surge.count()) * it.bits;
    });
  }

  [[nodiscard]] std::optional<FoundPattern> best() const {
    std::optional<Conjunction> best;
    std::vector<SurgeSet> tried;
    for (const Candidate& seed : candidates_) {
      if (tried.size() == kSeeds) break;
      if (std::ranges::count(tried, seed.surge) != 0) continue;
      tried.push_back(seed.surge);
      Conjunction grown = prune(grow(seed));
      if (stands_out(grown) && (!best || grown.score() > best->score())) best = std::move(grown);
    }
    if (!best) return {};
    return FoundPattern{pattern_of(*best), baseline_share(*best)};
  }

 private:
  void add_candidates(const HeaderField& field) {
    const FieldValues surge = values_of(field, surge_);
    std::vector<Condition> conditions = frequent_values(field, surge, least_);
    const bool is_ordered = field.kind == FieldKind::kTtl || field.kind == FieldKind::kLength;
    if (conditions.empty() && !is_ordered) return;
    const FieldValues baseline = values_of(field, baseline_);
    if (is_ordered && !baseline.empty()) conditions.push_back(best_range(field, surge, baseline));

    // Among the packets that have the field, or a flood over IPv6 would differ in every one.
    const bool all_have_it = field.kind == FieldKind::kVersion || is_origin(field);
    const auto others = static_cast<double>(
        std::ranges::count_if(baseline, [&](const auto& value) { return value || all_have_it; }));
    for (const Condition& condition : conditions) {
      Candidate candidate{condition, samples_within<SurgeSet>(surge, condition),
                          samples_within<BaselineSet>(baseline, condition)};
      const auto alike = static_cast<double>(candidate.baseline.count());
      candidate.bits = alike == 0 ? kMostBits : std::min(kMostBits, std::log2(others / alike));
      if (candidate.bits < kLeastBits || candidate.surge.count() < least_) continue;
      if (candidate.is_vague() || field.kind == FieldKind::kPayload)
        candidate.bits *= kWeakShareOfBits;
      candidates_.push_back(candidate);
    }
  }

  [[nodiscard]] Conjunction grow(const Candidate& seed) const {
    Conjunction grown;
    for (const Candidate* next = &seed; next != nullptr;) {
      grown.add(*std::exchange(next, nullptr));
      double best_score = grown.score();
      for (const Candidate& candidate : candidates_) {
        const std::size_t left = (grown.surge & candidate.surge).count();
        const double score = static_cast<double>(left) * (grown.bits + candidate.bits);
        if (left < least_ || score <= best_score || grown.asks_of(candidate.condition.field))
          continue;
        best_score = score;
        next = &candidate;
      }
    }
    return grown;
  }

  // Leaves out a condition that cuts off some of the flood and spares no real traffic. An exact one
  // that cuts off much stays, since it may tell two floods apart.
  [[nodiscard]] Conjunction prune(Conjunction whole) const {
    for (const Candidate* part : std::vector(whole.parts)) {
      Conjunction rest;
      for (const Candidate* other : whole.parts)
        if (other != part) rest.add(*other);
      const double gain =
          static_cast<double>(rest.surge.count()) / static_cast<double>(whole.surge.count());
      const bool is_in_the_way = part->is_vague() ? gain > 1 : gain > 1.02 && gain < 1.5;
      if (is_in_the_way && !rest.parts.empty() && stands_out(rest) &&
          baseline_share(rest) <= kNegligibleShare)
        whole = std::move(rest);
    }
    return whole;
  }

  [[nodiscard]] double baseline_share(const Conjunction& conjunction) const {
    return static_cast<double>(conjunction.baseline.count()) /
           static_cast<double>(std::max<std::size_t>(baseline_.size(), 1));
  }

  [[nodiscard]] bool stands_out(const Conjunction& conjunction) const {
    const double share =
        static_cast<double>(conjunction.surge.count()) / static_cast<double>(surge_.size());
    if (baseline_.empty()) {
      // With nothing to compare, what is left to go by is that real users are not all in one place.
      return share > 0.4 && std::ranges::any_of(conjunction.parts, [](const Candidate* it) {
               const HeaderField& field = *it->condition.field;
               return field.kind == FieldKind::kTtl ||
                      (field.kind == FieldKind::kAddress && !field.is_scope && !it->is_vague());
             });
    }
    // By the rule of three, a baseline of N samples can miss a share of 3/N.
    const double before = baseline_share(conjunction) + 3 / static_cast<double>(baseline_.size());
    return baseline_share(conjunction) <= kMostBaselineShare && share >= kLeastLift * before;
  }

  [[nodiscard]] Pattern pattern_of(const Conjunction& conjunction) const {
    Pattern pattern;
    for (const Candidate* part : conjunction.parts) pattern.conditions.push_back(part->condition);
    std::ranges::sort(pattern.conditions, {}, &Condition::field);

    std::vector<PacketSample> fitting;
    for (std::size_t i = 0; i < surge_.size(); ++i)
      if (conjunction.surge[i]) fitting.push_back(surge_[i]);
    for (const HeaderField& field : header_fields()) {
      if (!field.is_scope) continue;
      const auto common = frequent_values(field, values_of(field, fitting), fitting.size());
      if (!common.empty()) pattern.scope.push_back(common.front());
    }
    if (std::ranges::any_of(pattern.conditions,
                            [](const auto& it) { return is_origin(*it.field); }))
      pattern.networks = busiest_networks(fitting);
    return pattern;
  }

  static std::vector<Prefix> busiest_networks(std::span<const PacketSample> samples) {
    std::map<Prefix, int> counts;
    for (const PacketSample& sample : samples)
      ++counts[Prefix::containing(source_of(sample), sample.origin_length)];
    std::vector<Prefix> networks;
    networks.reserve(counts.size());
    for (const auto& [network, count] : counts) networks.push_back(network);
    std::ranges::stable_sort(networks, std::greater(),
                             [&](const Prefix& it) { return counts[it]; });
    networks.resize(std::min(networks.size(), kNetworksInFilter));
    return networks;
  }

  std::span<const PacketSample> surge_;
  std::span<const PacketSample> baseline_;
  std::size_t least_;  // of the surge's samples that a pattern covers
  std::vector<Candidate> candidates_;
};

}  // namespace

std::optional<FoundPattern> find_pattern(std::span<const PacketSample> surge,
                                         std::span<const PacketSample> baseline) {
  if (surge.size() < kLeastSamples) return {};
  return Search(surge, baseline).best();
}

}  // namespace headgate
