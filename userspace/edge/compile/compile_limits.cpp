// Rates as bucket arithmetic, and a place for every bucket.
#include <algorithm>
#include <bit>
#include <tuple>

#include "edge/compile/address_halves.hpp"
#include "edge/compile/compiled_plan.hpp"
#include "headgate/state.h"

namespace headgate {
namespace {

static_assert(kMaxEdgeRules == HG_MAX_RULES && kMaxLimitsPerEdgeRule == HG_LIMITS_PER_RULE);
static_assert(static_cast<int>(EdgePer::kSubnet) == HG_PER_SUBNET &&
              static_cast<int>(EdgePer::kAsn) == HG_PER_ASN &&
              static_cast<int>(EdgePer::kCountry) == HG_PER_COUNTRY &&
              static_cast<int>(EdgePer::kHost) == HG_PER_HOST);

constexpr Uint128 ticks_in(std::chrono::nanoseconds span) {
  return static_cast<Uint128>(span.count()) << HG_TICK_BITS;
}

constexpr std::uint64_t divide_up(std::uint64_t amount, std::uint64_t unit) {
  return (amount + unit - 1) / unit;
}

// Packets a second, which is also the burst, from one source and from all. Far more than a working
// link needs, and too few to harm a host.
struct LinkBudget {
  const char* name;
  std::uint64_t per_source;
  std::uint64_t in_all;
};
constexpr LinkBudget kLinkBudgets[HG_LINK_KINDS] = {
    {"link/neighbour", 100, 10'000}, {"link/dhcp", 10, 100}, {"link/path-mtu", 10, 1000}};

hg_bucket_rate bucket_rate_of(const EdgeLimit& limit) {
  if (limit.count == 0) return {.unit_ticks = 1};
  // Both bounds keep every sum of timestamps and costs below 2^63.
  constexpr Uint128 kLongestRefill = ticks_in(std::chrono::years(10));
  constexpr Uint128 kSlowestByte = ticks_in(std::chrono::minutes(1));

  const bool bytes = limit.unit == EdgeUnit::kBytes;
  // In 2^-32 of a tick, rounded up: the program rounds each packet's price down.
  const Uint128 exact = ((ticks_in(limit.period) << 32) + limit.count - 1) / limit.count;
  const Uint128 unit = bytes ? exact : std::max<Uint128>(exact >> 32, 1) << 32;
  if (bytes && unit >> 32 > kSlowestByte)
    throw InputError(limit.where, "the edge cannot count less than a byte a minute",
                     "raise the rate, or write 0/s to drop everything");
  if (unit > (kLongestRefill << 32) / std::max<std::uint64_t>(limit.burst, 1))
    throw InputError(limit.where, "this burst would take more than ten years to refill",
                     "lower the burst or raise the rate");
  return {.burst_ticks = static_cast<__u64>(unit * limit.burst >> 32),
          .unit_ticks = static_cast<__u64>(unit >> 32),
          .unit_fraction = static_cast<__u32>(unit)};
}

// Leaves out the rate and the position, so that a bucket outlives a change of either. Limits that
// count the same thing are told apart by their order of period.
std::uint64_t identity_of(const EdgeRule& rule, std::size_t place) {
  const EdgeLimit& limit = rule.limits[place];
  int rank = 0;
  for (std::size_t i = 0; i < rule.limits.size(); ++i) {
    const EdgeLimit& other = rule.limits[i];
    rank += other.per == limit.per && other.unit == limit.unit &&
            std::tie(other.shadow, other.period, other.count, i) <
                std::tie(limit.shadow, limit.period, limit.count, place);
  }
  return name_hash(rule.name + '\0' + static_cast<char>(limit.per) + static_cast<char>(limit.unit) +
                   static_cast<char>(rank));
}

class LimitCompiler {
 public:
  explicit LimitCompiler(CompiledPlan& plan)
      : plan_(plan),
        next_cell_(
            divide_up(sizeof(hg_bucket_map_header) + plan.buckets.asns.size() * sizeof(__u32),
                      sizeof(hg_page)) *
            HG_CELLS_PER_PAGE) {}

  void add_rule(std::size_t number, const EdgeRule& rule, int ipv6_prefix) {
    for (std::size_t i = 0; i < rule.limits.size(); ++i) {
      const EdgeLimit& limit = rule.limits[i];
      const std::size_t place = number * HG_LIMITS_PER_RULE + i;
      hg_bucket_rate& rate = plan_.buckets.header.rates[place];
      rate = bucket_rate_of(limit);
      rate.identity = identity_of(rule, i);
      if (limit.per > EdgePer::kSubnet) rate.first_cell = allocate_cells(limit.per);
      plan_.buckets.header.per[place] = static_cast<__u8>(limit.per);
      plan_.config.limits[place] = limit_of(limit, place, rate, ipv6_prefix);
      plan_.config.counts_bytes |= plan_.config.limits[place].counts_bytes;
    }
  }

  [[nodiscard]] std::uint32_t pages_used() const {
    return static_cast<std::uint32_t>(divide_up(next_cell_, HG_CELLS_PER_PAGE));
  }

 private:
  static hg_limit limit_of(const EdgeLimit& limit, std::size_t number, const hg_bucket_rate& rate,
                           int ipv6_prefix) {
    const bool subnet = limit.per == EdgePer::kSubnet;
    const Address mask =
        Prefix::containing({~Uint128{0}}, subnet ? std::min(48, ipv6_prefix) : ipv6_prefix).base;
    const int share_shift = std::max(static_cast<int>(std::bit_width(rate.burst_ticks)) - 24, 0);
    return {.burst_ticks = rate.burst_ticks,
            .unit_ticks = rate.unit_ticks,
            .ipv6_high_mask = high_half(mask),
            .ipv6_low_mask = low_half(mask),
            .unit_fraction = rate.unit_fraction,
            .first_cell = rate.first_cell,
            .share_scale = (1ULL << 48) / std::max(rate.burst_ticks >> share_shift, 1ULL),
            .share_shift = static_cast<__u8>(share_shift),
            .ipv4_host_bits = static_cast<__u8>(subnet ? 8 : 0),
            .per = static_cast<__u8>(limit.per),
            .counts_bytes = limit.unit == EdgeUnit::kBytes,
            .shadow = limit.shadow,
            .in_use = true,
            .number = static_cast<__u16>(number)};
  }

  // Whole cache lines, so that CPUs busy with one limit do not slow those busy with another.
  std::uint32_t allocate_cells(EdgePer per) {
    constexpr std::uint64_t kCellsPerLine = 8;
    const std::uint64_t cells = per == EdgePer::kAsn       ? plan_.buckets.asns.size()
                                : per == EdgePer::kCountry ? kCountryCodes
                                                           : 1;
    const auto first = static_cast<std::uint32_t>(next_cell_);
    next_cell_ += divide_up(cells, kCellsPerLine) * kCellsPerLine;
    return first;
  }

  CompiledPlan& plan_;
  std::uint64_t next_cell_;
};

EdgeRule link_rule(const LinkBudget& budget) {
  const auto limit = [](EdgePer per, std::uint64_t count) {
    return EdgeLimit{.per = per, .count = count, .period = std::chrono::seconds(1), .burst = count};
  };
  return {.name = budget.name,
          .limits = {limit(EdgePer::kIp, budget.per_source), limit(EdgePer::kHost, budget.in_all)}};
}

// Two slots for each bucket that max_sources sources can need from one rule.
std::uint32_t source_pages_for(const EdgePolicy& policy) {
  constexpr std::uint64_t kSlotsPerPage = std::uint64_t{HG_SETS_PER_PAGE} * HG_SLOTS_PER_SET;
  constexpr std::uint64_t kPagesForLinkBudgets = 4;
  std::uint64_t buckets_per_source = 0;
  for (const EdgeRule& rule : policy.rules) {
    const auto by_source = std::ranges::count_if(rule.limits, [](const EdgeLimit& limit) {
      return limit.per <= EdgePer::kSubnet && limit.count != 0;
    });
    buckets_per_source = std::max<std::uint64_t>(buckets_per_source, by_source);
  }
  return static_cast<std::uint32_t>(std::max(
      divide_up(2 * buckets_per_source * policy.max_sources, kSlotsPerPage), kPagesForLinkBudgets));
}

// A bucket that refuses by a time that is a jiffy old still gives out all of its tokens, as long as
// it has room for those that it earns meanwhile.
bool bears_cached_clock(const EdgeLimit& limit) {
  constexpr Uint128 kFiveLongJiffies = ticks_in(std::chrono::milliseconds(50));
  constexpr Uint128 kLargestFrameBytes = 65'536;
  const hg_bucket_rate rate = bucket_rate_of(limit);
  const Uint128 cost = rate.unit_ticks * (limit.unit == EdgeUnit::kBytes ? kLargestFrameBytes : 1);
  return limit.count == 0 || rate.burst_ticks >= cost + kFiveLongJiffies;
}

__u16 traits_of(const EdgeRule& rule) {
  const bool needs_geo = std::ranges::any_of(rule.limits, [](const EdgeLimit& limit) {
    return limit.per == EdgePer::kAsn || limit.per == EdgePer::kCountry;
  });
  return static_cast<__u16>(
      (needs_geo ? HG_RULE_GEO : 0) | (has_shared_limit(rule) ? HG_RULE_SHARED : 0) |
      (std::ranges::all_of(rule.limits, bears_cached_clock) ? HG_RULE_CACHED_CLOCK : 0));
}

}  // namespace

bool has_shared_limit(const EdgeRule& rule) {
  return std::ranges::any_of(rule.limits, [](const EdgeLimit& limit) {
    return limit.per != EdgePer::kIp && !limit.shadow && limit.count != 0;
  });
}

bool has_limit_per(const EdgePolicy& policy, EdgePer per) {
  return std::ranges::any_of(policy.rules, [&](const EdgeRule& rule) {
    return std::ranges::count(rule.limits, per, &EdgeLimit::per) != 0;
  });
}

void compile_limits(CompiledPlan& plan) {
  const EdgePolicy& policy = plan.policy->edge;
  LimitCompiler compiler(plan);
  for (std::size_t i = 0; i < policy.rules.size(); ++i) {
    const auto& limits = policy.rules[i].limits;
    compiler.add_rule(i, policy.rules[i], plan.policy->clients.ipv6_prefix);
    hg_rule& rule = plan.config.rules[i];
    rule.traits = traits_of(policy.rules[i]);
    plan.config.drops_early |= limits.size() > 1 && limits.back().per == EdgePer::kHost;
    const auto by_asn = std::ranges::find(limits, EdgePer::kAsn, &EdgeLimit::per);
    if (by_asn != limits.end()) {
      const std::size_t number = i * HG_LIMITS_PER_RULE + (by_asn - limits.begin());
      rule.first_asn_cell = plan.config.limits[number].first_cell;
    }
    plan.config.most_limits = std::max(plan.config.most_limits, static_cast<__u8>(limits.size()));
  }
  // Neighbours all share fe80::/64, so these count whole addresses.
  for (std::size_t link = 0; link < HG_LINK_KINDS; ++link)
    compiler.add_rule(HG_MAX_RULES + link, link_rule(kLinkBudgets[link]), 128);

  hg_bucket_map_header& header = plan.buckets.header;
  header.version = HG_STATE_VERSION;
  header.asn_count = static_cast<__u32>(plan.buckets.asns.size());
  header.first_source_page = plan.config.first_source_page = compiler.pages_used();
  header.source_pages = plan.config.source_pages = source_pages_for(policy);
}

}  // namespace headgate
