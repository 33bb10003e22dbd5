#include <gmock/gmock.h>

#include <set>

#include "fixtures.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

Limit limit_from(const std::string& yaml) {
  return parse_policy("tiers: {a: [" + yaml + "]}").policy->tiers.at("a").limits.at(0);
}

std::vector<std::string> names_of(const std::vector<Limit>& limits) {
  std::vector<std::string> names(limits.size());
  std::ranges::transform(limits, names.begin(), &Limit::name);
  return names;
}

TEST(Limits, ADayOrMonthAloneIsAQuota) {
  EXPECT_EQ(limit_from("60/min").algorithm, Algorithm::kTokenBucket);
  EXPECT_EQ(limit_from("60/min").burst, 60);
  EXPECT_EQ(limit_from("9/day").algorithm, Algorithm::kFixedWindow);
  EXPECT_EQ(limit_from("9/24h").algorithm, Algorithm::kTokenBucket);
  EXPECT_EQ(limit_from("{rate: 9/day, burst: 2}").algorithm, Algorithm::kTokenBucket);
  EXPECT_TRUE(limit_from("9/month").period.calendar_month);
  const Limit rolling = limit_from("{rate: 9/month, algorithm: sliding_window}");
  EXPECT_FALSE(rolling.period.calendar_month);
  EXPECT_EQ(rolling.period.length, 30 * 24h);
  EXPECT_EQ(limit_from("0/s").burst, 0);
}

// These are stored. If one changes, every user's counters start again.
TEST(Limits, CounterIdsNeverChange) {
  const auto policy = parse_policy(R"(
api: {limits: [{concurrent: 5, per: total}]}
routes: [{name: chat, limits: [{name: budget, per: tenant, unit: tokens, rate: 9/month}]}]
bans: {}
)")
                          .policy;
  EXPECT_EQ(policy->tiers.at("free").limits[0].counter_id, 0xe699d55e67e7d535U);
  EXPECT_EQ(policy->tiers.at("free").limits[1].counter_id, 0xfa1c16607c412d96U);
  EXPECT_EQ(policy->routes[0].limits[0].counter_id, 0xb196893f7d8a01caU);
  EXPECT_EQ(policy->api.limits[0].counter_id, 0x24a8b5955d3cc8a7U);
  EXPECT_EQ(policy->bans->after.counter_id, 0x8b2ddcfa5bb4c725U);
}

TEST(Limits, UseCarriesOverTiersRatesAndShadowing) {
  const std::uint64_t id = parse_policy("").policy->tiers.at("pro").limits[0].counter_id;
  for (const char* yaml : {"1/min", "{rate: 7/60s, burst: 3}", "{rate: 1/min, shadow: true}"})
    EXPECT_EQ(limit_from(yaml).counter_id, id) << yaml;
}

TEST(Limits, EachPartOfTheIdentitySeparatesCounters) {
  const auto policy = parse_policy(R"(
api: {limits: [1/min]}
tiers:
  a: [1/min, 1/h, {rate: 1/min, name: x}, {rate: 1/min, unit: x}, {rate: 1/min, per: ip},
      {rate: 1/min, algorithm: leaky-bucket}]
routes: [{name: api, path: /a, limits: [1/min]}, {name: tier, path: /b, limits: [1/min]}]
)")
                          .policy;
  std::set<std::uint64_t> ids;
  for (const auto& limits : {policy->api.limits, policy->tiers.at("a").limits,
                             policy->routes[0].limits, policy->routes[1].limits}) {
    for (const Limit& limit : limits) ids.insert(limit.counter_id);
  }
  EXPECT_EQ(ids.size(), 9U);
}

TEST(Limits, NamesDifferAmongLimitsThatCanMeet) {
  const auto policy = parse_policy(R"(
api: {limits: [{rate: 1/s, per: ip}, {rate: 1/s, name: pro-min}]}
tiers: {a: [5/15min, {concurrent: 2}, {rate: 9/month, unit: tokens}]}
routes:
  - {name: free, limits: [{rate: 1/min, tiers: [free]}, {rate: 2/min, tiers: [a]}]}
)")
                          .policy;
  EXPECT_THAT(names_of(policy->api.limits), ElementsAre("api-ip-s", "pro-min"));
  EXPECT_THAT(names_of(policy->tiers.at("free").limits), ElementsAre("free-min", "free-day"));
  EXPECT_THAT(names_of(policy->tiers.at("pro").limits), ElementsAre("pro-min-2", "pro-day"));
  EXPECT_THAT(names_of(policy->tiers.at("a").limits),
              ElementsAre("a-15min", "a-concurrent", "a-tokens-month"));
  EXPECT_THAT(names_of(policy->routes[0].limits), ElementsAre("free-min-2", "free-min"));
}

TEST(Limits, ANameMayRepeatWhereLimitsNeverMeet) {
  const std::string tiers = "tiers: {a: [&x {name: x, rate: 1/s}], b: [*x]}\n";
  EXPECT_EQ(refusal(tiers + "routes: [{name: r, tier_limits: false, limits: [*x]}]"), "no error");
  EXPECT_THAT(refusal(tiers + "routes: [{name: r, limits: [*x]}]"),
              testing::HasSubstr("another limit named \"x\""));
}

TEST(Limits, RefundAndFailureAreInheritedUnlessGiven) {
  const auto policy = parse_policy(R"(
api: {refund: [4xx, 503]}
store: {on_failure: deny}
tiers: {a: [{rate: 1/s, refund: [], on_failure: allow}]}
)")
                          .policy;
  const Limit& built_in = policy->tiers.at("free").limits[0];
  EXPECT_EQ(built_in.on_failure, OnFailure::kDeny);
  EXPECT_EQ(built_in.refund.count(), 101U);
  EXPECT_TRUE(built_in.refund[400] && built_in.refund[499] && built_in.refund[503]);
  const Limit& own = policy->tiers.at("a").limits[0];
  EXPECT_EQ(own.on_failure, OnFailure::kAllow);
  EXPECT_TRUE(own.refund.none());
}

TEST(Limits, AtTheEdgeTheNarrowestComesFirstAndAJumboFrameFits) {
  const auto policy = parse_policy(R"(
edge:
  rules: [{name: a, limits: [{per: host, rate: 8kbit/s}, {per: asn, rate: 0B/s}, 5/s]}]
)")
                          .policy;
  const auto& limits = policy->edge.rules.at(0).limits;
  EXPECT_EQ(limits.at(0).per, EdgePer::kIp);
  EXPECT_EQ(limits.at(0).burst, 5U);
  EXPECT_EQ(limits.at(1).burst, 0U);
  EXPECT_EQ(limits.at(2).count, 1000U);
  EXPECT_EQ(limits.at(2).burst, 16384U);
}

}  // namespace
}  // namespace headgate::test
