#include <fmt/format.h>
#include <gmock/gmock.h>

#include "rig.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

ON_BOTH_STORES(Abuse);

constexpr std::string_view kAbusePolicy = R"(
clients: {proxies: [10.0.0.0/8]}
edge:
  promotion: {for: 1h, addresses_per_caller: 2}
  rules: [{name: customers, from: ["tier:pro"], limits: unlimited}]
api: {allow: ["2001:db8::1"]}
tiers: {anonymous: [0/min], free: [0/min], pro: [1000/min]}
routes: [{name: login, action: login, limits: [{per: ip, rate: 0/min}]}]
bans: {after: 3/min, durations: [1min, 10min, 1h]}
)";

TEST_P(Abuse, BansGrowAndFade) {
  configure(kAbusePolicy);
  const auto offend = [this] {
    allowed_of(2, {.ip = "192.0.2.1"});
    EXPECT_FALSE(ban_on("192.0.2.1"));
    EXPECT_EQ(check({.ip = "192.0.2.1"}).result, Result::kRefused);
    const Answer answer = check({.ip = "192.0.2.1"});
    EXPECT_EQ(answer.result, Result::kBanned);
    EXPECT_EQ(ban_on("192.0.2.1").value().scope, BanScope::kBanPorts);
    advance(answer.retry_after.value());
    return answer.retry_after;
  };
  for (const Micros want : {1min, 10min, 60min, 60min}) EXPECT_EQ(offend(), want);
  advance(2h);
  EXPECT_EQ(offend(), 10min);
  advance(2h);
  EXPECT_EQ(offend(), 1min);
  EXPECT_EQ(abuse->bans.bans_issued(), 6);
}

TEST_P(Abuse, OnlyRefusalsOfTheAddressCount) {
  configure(kAbusePolicy);
  allowed_of(9, {.user = "u", .ip = "192.0.2.1"});
  allowed_of(9, {.ip = "192.0.2.1", .dry_run = true});
  EXPECT_FALSE(ban_on("192.0.2.1"));
  allowed_of(3, {.user = "u", .ip = "192.0.2.2", .action = "login"});
  EXPECT_EQ(ban_on("192.0.2.2").value().reason, "refused 3 times in 1min");
}

TEST_P(Abuse, AClientBehindAProxyIsBannedFromRequestsAlone) {
  configure(kAbusePolicy);
  allowed_of(3, {.ip = "10.0.0.1", .forwarded_for = "192.0.2.1"});
  EXPECT_EQ(ban_on("192.0.2.1").value().scope, BanScope::kRequests);
  EXPECT_EQ(check({.ip = "10.0.0.1", .forwarded_for = "192.0.2.1"}).result, Result::kBanned);
  EXPECT_EQ(check({.ip = "10.0.0.1", .forwarded_for = "192.0.2.2"}).result, Result::kRefused);
}

TEST_P(Abuse, AnAutomaticBanSparesKnownCallersAndAManualOneDoesNot) {
  configure(kAbusePolicy);
  put_key("paying", "enterprise");
  const CheckRequest customer{.api_key = "secret-paying", .ip = "192.0.2.1"};
  const auto scope_of_next_ban = [this] {
    allowed_of(3, {.ip = "192.0.2.1"});
    EXPECT_EQ(check({.api_key = "junk", .ip = "192.0.2.1"}).result, Result::kBanned);
    return ban_on("192.0.2.1").value().scope;
  };
  EXPECT_TRUE(check(customer).allowed());
  advance(29min);
  EXPECT_EQ(scope_of_next_ban(), BanScope::kRequests);
  EXPECT_EQ(ban_on("192.0.2.1").value().reason, "refused 3 times in 1min, beside a known caller");
  EXPECT_TRUE(check(customer).allowed());
  advance(1h);
  EXPECT_EQ(scope_of_next_ban(), BanScope::kBanPorts);
  EXPECT_TRUE(check(customer).allowed());

  const Ban manual{.target = *parse_prefix("192.0.2.0/24"), .expires_at = now + 1s};
  account_store->put_bans({&manual, 1});
  EXPECT_EQ(check(customer).retry_after, 1s);
}

TEST_P(Abuse, APeerThatForwardsForManyIsPointedOutUntilItIsListed) {
  configure(kAbusePolicy);
  for (int request = 0; request < 40; ++request) {
    const std::string client = fmt::format("198.51.100.{}", request);
    check({.ip = "192.0.2.1", .forwarded_for = client});
    check({.ip = "10.0.0.1", .forwarded_for = client + ", 192.0.2.2"});
    check({.ip = "192.0.2.3", .forwarded_for = "198.51.100.1"});
    check({.ip = "10.0.0.1", .forwarded_for = client});
  }
  using testing::AllOf, testing::HasSubstr, testing::StartsWith;
  EXPECT_THAT(
      abuse->unlisted_proxies.warnings(policy->get()->clients.proxies, now),
      testing::UnorderedElementsAre(AllOf(StartsWith("192.0.2.1 "), HasSubstr("clients.proxies")),
                                    StartsWith("192.0.2.2 ")));
  configure("clients: {proxies: [192.0.2.1]}");
  EXPECT_THAT(abuse->unlisted_proxies.warnings(policy->get()->clients.proxies, now),
              testing::ElementsAre(StartsWith("192.0.2.2 ")));
  advance(16min);
  EXPECT_TRUE(abuse->unlisted_proxies.warnings(policy->get()->clients.proxies, now).empty());
}

TEST_P(Abuse, SomeAddressesAreNeverBanned) {
  configure(kAbusePolicy, AddressSet({parse_prefix("192.0.2.1")->range()}));
  check({.user = "customer", .tier = "pro", .ip = "192.0.2.2"});
  // The last shares its prefix with an allowed address.
  for (const char* address : {"192.0.2.1", "192.0.2.2", "10.0.0.1", "2001:db8::2"}) {
    EXPECT_EQ(allowed_of(9, {.ip = address}), 0);
    EXPECT_FALSE(ban_on(address)) << address;
  }
  const std::vector<Ban> bans = {{*parse_prefix("10.0.0.0/8")}, {*parse_prefix("2001:db8::/32")}};
  account_store->put_bans(bans);
  EXPECT_EQ(check({.ip = "10.0.0.1"}).result, Result::kRefused);
  EXPECT_EQ(check({.ip = "2001:db8::1"}).result, Result::kAllowed);
  EXPECT_EQ(check({.ip = "2001:db8::2"}).result, Result::kBanned);
}

TEST_P(Abuse, ACustomerPromotesAFewAddressesWhileItUsesThem) {
  configure(kAbusePolicy);
  const auto promotes = [this](const char* tier, const char* address) {
    check({.user = "u", .tier = tier, .ip = address});
    return account_cache.is_promoted(*parse_prefix(address), now);
  };
  EXPECT_FALSE(promotes("enterprise", "192.0.2.1"));
  EXPECT_FALSE(promotes("pro", "10.0.0.1"));
  EXPECT_TRUE(promotes("pro", "192.0.2.1"));
  EXPECT_TRUE(promotes("pro", "192.0.2.2"));
  EXPECT_FALSE(promotes("pro", "192.0.2.3"));
  advance(30min);
  EXPECT_TRUE(promotes("pro", "192.0.2.1"));
  advance(30min);
  EXPECT_TRUE(account_cache.is_promoted(*parse_prefix("192.0.2.1"), now));
  EXPECT_FALSE(account_cache.is_promoted(*parse_prefix("192.0.2.2"), now));
  EXPECT_TRUE(promotes("pro", "192.0.2.3"));
}

TEST_P(Abuse, AKeyThatSurgesIsFlaggedAndSteadyOrNewOnesAreNot) {
  configure("tiers: {free: {limits: unlimited}}");
  const auto run_for = [this](int seconds, bool surge) {
    for (int second = 0; second < seconds; ++second) {
      allowed_of(surge ? 83 : second % 6 == 0, {.key_id = "jumpy", .will_settle = false});
      allowed_of(surge ? 83 : 0, {.key_id = "new", .will_settle = false});
      allowed_of(5, {.key_id = "steady", .will_settle = false});
      allowed_of(second % 180 == 0 ? 500 : 0, {.key_id = "batch", .will_settle = false});
      advance(1s);
      abuse->anomalies.tick(now);
    }
  };
  run_for(430, false);
  EXPECT_EQ(abuse->anomalies.ever_flagged(), 0);
  run_for(10, true);
  const std::vector<Anomaly> anomalies = abuse->anomalies.flagged();
  ASSERT_EQ(anomalies.size(), 1);
  EXPECT_EQ(anomalies[0].subject, "key:jumpy");
  EXPECT_EQ(anomalies[0].normal_per_minute, 10);
  EXPECT_NEAR(anomalies[0].current_per_minute, 5000, 100);
  run_for(360, false);
  EXPECT_TRUE(abuse->anomalies.flagged().empty());
  EXPECT_EQ(abuse->anomalies.ever_flagged(), 1);
}

TEST_P(Abuse, TheBusiestCallersStandOutFromACrowd) {
  configure("tiers: {free: {limits: unlimited}}");
  for (int request = 0; request < 20'000; ++request) {
    check({.user = std::to_string(request), .will_settle = false});
    if (request % 20 == 0) check({.key_id = "first", .will_settle = false});
    if (request % 100 == 0) check({.key_id = "second", .will_settle = false});
  }
  advance(1s);
  stats.tick(now);
  const std::vector<BusyCaller> callers = stats.busiest_callers(2);
  ASSERT_EQ(callers.size(), 2);
  EXPECT_EQ(callers[0].subject, "key:first");
  EXPECT_NEAR(callers[0].per_minute, 60'000, 600);
  EXPECT_EQ(callers[1].subject, "key:second");
}

}  // namespace
}  // namespace headgate::test
