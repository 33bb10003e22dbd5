// The tables that are looked up by source address.
#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <queue>

#include "edge/compile/bloom_filter.hpp"
#include "edge/compile/compiled_plan.hpp"
#include "edge/compile/range_table.hpp"

namespace headgate {
namespace {

// A list, and what being on it adds to an address's class.
struct Membership {
  const AddressSet* set;
  hg_class adds;
};

// Calls visit(address, class) wherever a list begins or ends, in ascending order. The class holds
// what the lists add. No two of them may add the same rule or flag.
template <typename Visit>
void sweep_lists(const std::vector<Membership>& lists, Visit visit) {
  using Turn = std::pair<Uint128, std::size_t>;  // where, and of which list
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  std::vector<std::size_t> turns_taken(lists.size());  // odd while inside a range
  for (std::size_t i = 0; i < lists.size(); ++i)
    turns.emplace(lists[i].set->ranges().front().first.bits, i);

  hg_class current{};
  while (!turns.empty()) {
    const auto [at, i] = turns.top();
    turns.pop();
    current.rules ^= lists[i].adds.rules;
    current.flags ^= lists[i].adds.flags;

    const auto& ranges = lists[i].set->ranges();
    const std::size_t next = ++turns_taken[i];
    if (next / 2 < ranges.size()) {
      const Range& range = ranges[next / 2];
      const Uint128 where = next % 2 == 0 ? range.first.bits : range.last.bits + 1;
      if (where != 0) turns.emplace(where, i);  // 0: the range runs to the last address
    }
    if (turns.empty() || turns.top().first != at) visit(Address{at}, current);
  }
}

hg_lists merge_lists(std::vector<Membership> lists, CompiledPlan& plan) {
  std::erase_if(lists, [](const Membership& list) { return list.set->empty(); });
  std::map<std::pair<__u64, __u64>, std::uint32_t> offsets{{{0, 0}, 0}};
  RangeTableBuilder builder;
  sweep_lists(lists, [&](Address first, const hg_class& added) {
    const auto [known, is_new] = offsets.try_emplace({added.rules, added.flags});
    if (is_new)
      known->second = plan.tables.append(
          std::vector<hg_class>{{plan.config.usual_rules | added.rules, added.flags}});
    builder.add(first, known->second);
  });
  hg_lists merged{.in_use = !lists.empty()};
  builder.write(plan.tables, merged.classes);

  // A smaller table stays in the cache, which a filter does not.
  constexpr std::size_t kRangesWorthAFilter = 4096;
  if (builder.ranges() > kRangesWorthAFilter) {
    std::vector<hg_bloom_filter> filter(1);
    for (const Membership& list : lists)
      for (const Range& range : list.set->ranges()) add_to_bloom_filter(filter.front(), range);
    merged.filter = plan.tables.append(filter);
  }
  return merged;
}

void compile_ban_exemptions(CompiledPlan& plan) {
  const AddressSet& api_allow = plan.policy->api.allow;
  const StorePolicy& store = plan.policy->store;
  plan.config.has_remote_store = store.redis || !store.memcached.empty();
  plan.config.has_ban_exemptions = plan.config.has_remote_store != 0 || !api_allow.empty();
  if (api_allow.empty()) return;
  RangeTableBuilder builder;
  sweep_lists({{&api_allow, {.flags = 1}}}, [&](Address first, const hg_class& added) {
    builder.add(first, static_cast<std::uint32_t>(added.flags));
  });
  builder.write(plan.tables, plan.config.api_allow);
}

// Ascending.
std::vector<std::uint32_t> distinct_asns(const NetworkTable& networks) {
  boost::unordered_flat_set<std::uint32_t> distinct;
  for (const NetworkSegment& segment : networks.segments)
    if (segment.origin.asn != 0) distinct.insert(segment.origin.asn);
  std::vector<std::uint32_t> asns(distinct.begin(), distinct.end());
  std::ranges::sort(asns);

  constexpr std::size_t kMostAsns = (HG_LEAF_RUN >> HG_COUNTRY_BITS) - 1;
  if (asns.size() > kMostAsns) {
    throw InputError("edge.networks names " + std::to_string(asns.size()) +
                     " ASNs, and the edge has room for " + std::to_string(kMostAsns));
  }
  return asns;
}

}  // namespace

std::uint32_t country_number(Country country) {
  const auto [first, second] = country;
  if (first < 'A' || first > 'Z') return 0;
  if (second >= '0' && second <= '9') return 1 + (first - 'A') * 36 + (second - '0');
  if (second >= 'A' && second <= 'Z') return 1 + (first - 'A') * 36 + 10 + (second - 'A');
  return 0;
}

void compile_classes(CompiledPlan& plan) {
  std::vector<Membership> from_lists;
  hg_class of_proxies{.flags = HG_CLASS_PROXY};
  const auto& rules = plan.policy->edge.rules;
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const __u64 rule = 1ULL << i;
    from_lists.push_back({&plan.sources.from[i], {.rules = rule}});
    if (rules[i].from.empty()) plan.config.usual_rules |= rule;
    if (rules[i].from.proxies) of_proxies.rules |= rule;
    for (const std::string& tier : rules[i].from.tiers) plan.rules_of_tier[name_hash(tier)] |= rule;
  }
  plan.config.has_tiers = !plan.rules_of_tier.empty();
  plan.config.from_lists = merge_lists(std::move(from_lists), plan);
  plan.config.flag_lists = merge_lists({{&plan.sources.allow, {.flags = HG_CLASS_ALLOW}},
                                        {&plan.sources.deny, {.flags = HG_CLASS_DENY}},
                                        {&plan.policy->clients.proxies, of_proxies}},
                                       plan);
  compile_ban_exemptions(plan);
}

void compile_geo(CompiledPlan& plan) {
  // Leaving out what no limit counts by, and no pattern can ask for, lets more neighbours merge.
  const EdgePolicy& edge = plan.policy->edge;
  const bool by_pattern =
      edge.floods.limit == FloodMode::kOn && std::ranges::any_of(edge.rules, has_shared_limit);
  const bool by_asn = by_pattern || has_limit_per(edge, EdgePer::kAsn);
  const bool by_country = by_pattern || has_limit_per(edge, EdgePer::kCountry);
  if (!by_asn && !by_country) return;
  auto& asns = plan.buckets.asns;
  if (by_asn) asns = distinct_asns(*plan.networks);
  boost::unordered_flat_map<std::uint32_t, std::uint32_t> places(asns.size());  // from 1
  for (std::uint32_t place = 0; const std::uint32_t asn : asns) places[asn] = ++place;

  RangeTableBuilder builder;
  for (const auto& [first, origin] : plan.networks->segments) {
    const std::uint32_t asn_place = by_asn && origin.asn != 0 ? places.at(origin.asn) : 0;
    builder.add(first,
                asn_place << HG_COUNTRY_BITS | (by_country ? country_number(origin.country) : 0));
  }
  builder.write(plan.tables, plan.config.geo);
}

}  // namespace headgate
