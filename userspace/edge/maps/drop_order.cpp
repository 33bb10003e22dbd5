#include "edge/maps/drop_order.hpp"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <optional>
#include <random>

#include "edge/compile/address_halves.hpp"
#include "edge/maps/datapath.hpp"

namespace headgate {
namespace {

constexpr std::ptrdiff_t kCalmSamplesInBatch = 64;
constexpr std::ptrdiff_t kOtherSamplesInBatch = 640;

// Empty if the data no longer has that origin.
std::optional<hg_pattern> with_geo(const PatternMatcher& matcher, const BucketTable& buckets) {
  constexpr __u32 kCountryMask = (1U << HG_COUNTRY_BITS) - 1;
  hg_pattern pattern = matcher.headers;
  pattern.geo_value = country_number(matcher.origin.country);
  pattern.geo_mask = pattern.geo_value != 0 ? kCountryMask : 0;
  if (matcher.origin.asn == 0) return pattern;
  const auto asns = buckets.asns();
  const auto place = std::ranges::lower_bound(asns, matcher.origin.asn);
  if (place == asns.end() || *place != matcher.origin.asn) return {};
  pattern.geo_mask |= ~kCountryMask;
  pattern.geo_value |= static_cast<__u32>(place - asns.begin() + 1) << HG_COUNTRY_BITS;
  return pattern;
}

PacketSample with_origin(const hg_sample& sample, double scale, const NetworkTable& networks) {
  const Address source = join_halves(sample.flow.saddr.high, sample.flow.saddr.low);
  const auto next = std::ranges::upper_bound(networks.segments, source, {}, &NetworkSegment::first);
  const auto is_within_segment = [&](int length) {
    const Range range = Prefix::containing(source, length).range();
    return range.first >= std::prev(next)->first &&
           (next == networks.segments.end() || range.last < next->first);
  };
  PacketSample result{.headers = sample.headers,
                      .origin = std::prev(next)->origin,
                      .weight = static_cast<float>(scale * sample.weight),
                      .outcome = sample.action == XDP_DROP  ? SharedOutcome::kRefused
                                 : sample.shared == HG_BUSY ? SharedOutcome::kBusy
                                                            : SharedOutcome::kCalm};
  const int shortest = source.is_ipv4() ? 96 : 0;
  while (result.origin != Origin{} && result.origin_length > shortest &&
         is_within_segment(result.origin_length - 1))
    --result.origin_length;
  return result;
}

}  // namespace

void DropOrder::set_patterns(const Generation& generation, std::span<const RulePatterns> rules,
                             std::uint64_t now_ns) {
  for (std::size_t i = 0; i < generation.counter_rows.size(); ++i) {
    hg_rule_order& order = order_->rules[generation.counter_rows[i]];
    const auto given =
        std::ranges::find(rules, generation.policy->edge.rules[i].name, &RulePatterns::rule);
    __u64 count = 0;
    for (std::size_t n = 0; given != rules.end() && n < given->matchers.size(); ++n) {
      const auto pattern = with_geo(given->matchers[n], *generation.buckets);
      if (pattern && count < HG_PATTERNS_PER_RULE) order.patterns[count++] = *pattern;
    }
    std::atomic_ref(order.pattern_count).store(count);
    std::atomic_ref(order.patterns_until_ticks)
        .store(count == 0 ? 0 : (now_ns + HG_PATTERN_LIFE_NS) << HG_TICK_BITS);
  }
}

std::vector<RuleSamples> samples_by_rule(const Generation& generation,
                                         std::span<const hg_sample> samples) {
  if (generation.config.floods[HG_FLOOD_LIMIT] == HG_FLOODS_OFF) return {};
  std::minstd_rand random(static_cast<std::uint32_t>(samples.size()));
  std::vector<RuleSamples> rules;
  for (std::size_t i = 0; i < generation.counter_rows.size(); ++i) {
    if ((generation.config.rules[i].traits & HG_RULE_SHARED) == 0) continue;
    RuleSamples& rule = rules.emplace_back(RuleSamples{generation.policy->edge.rules[i].name});
    for (const hg_shared shared : {HG_CALM, HG_BUSY}) {
      std::vector<const hg_sample*> all;
      for (const hg_sample& sample : samples)
        if (sample.shared == shared && sample.counter_row == generation.counter_rows[i])
          all.push_back(&sample);
      std::vector<const hg_sample*> chosen;
      std::ranges::sample(all, std::back_inserter(chosen),
                          shared == HG_CALM ? kCalmSamplesInBatch : kOtherSamplesInBatch, random);
      for (const hg_sample* sample : chosen) {
        const double scale = static_cast<double>(all.size()) / static_cast<double>(chosen.size());
        rule.samples.push_back(with_origin(*sample, scale, *generation.networks));
      }
    }
  }
  return rules;
}

}  // namespace headgate
