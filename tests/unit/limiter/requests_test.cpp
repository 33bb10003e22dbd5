#include <fmt/format.h>
#include <gmock/gmock.h>

#include "rig.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

ON_BOTH_STORES(Callers);

TEST_P(Callers, AreTheKeyThenTheUserThenTheAddress) {
  configure("");
  put_key("plain", "");
  put_key("paid", "pro", "acme");
  put_key("member", "", "acme");
  put_key("stale", "withdrawn", "acme");
  account_store->put_tenant({"acme", "enterprise"});
  const std::initializer_list<std::tuple<CheckRequest, const char*, const char*>> cases = {
      {{.api_key = "secret-paid", .user = "u", .ip = "192.0.2.1"}, "key:paid", "pro"},
      {{.api_key = "secret-paid", .tier = "free"}, "key:paid", "free"},
      {{.api_key = "secret-member"}, "key:member", "enterprise"},
      {{.api_key = "secret-stale"}, "key:stale", "enterprise"},
      {{.api_key = "secret-plain"}, "key:plain", "free"},
      {{.key_id = "paid"}, "key:paid", "pro"},
      {{.key_id = "unlisted", .user = "u"}, "key:unlisted", "free"},
      {{.api_key = "wrong", .user = "u", .tenant = "acme"}, "tenant-user:acme/u", "enterprise"},
      {{.api_key = "paid", .ip = "192.0.2.1"}, "ip:192.0.2.1", "anonymous"},
      {{.api_key = "wrong", .tenant = "acme"}, "ip:unknown", "anonymous"},
      {{.tenant = "acme", .ip = "2001:db8::1"}, "ip:2001:db8::/64", "anonymous"},
      {{.tier = "pro", .ip = "192.0.2.1"}, "ip:192.0.2.1", "pro"},
      {{.tenant = "acme"}, "tenant:acme", "enterprise"}};
  for (const auto& [request, subject, tier] : cases) {
    const Answer answer = check(request);
    EXPECT_EQ(answer.subject, subject);
    EXPECT_EQ(answer.tier, tier) << subject;
    EXPECT_EQ(answer.anonymous, answer.tier == "anonymous") << subject;
  }
}

TEST_P(Callers, ShareABucketOnlyWhenTheyAreOneClient) {
  configure("tiers: {anonymous: [5/h], free: [1/h]}");
  for (int host = 1; host <= 6; ++host)
    EXPECT_EQ(check({.ip = fmt::format("2001:db8::{}", host)}).allowed(), host <= 5);
  EXPECT_EQ(check({.ip = "::ffff:192.0.2.1"}).remaining, 4);
  EXPECT_EQ(check({.ip = "192.0.2.1"}).remaining, 3);
  EXPECT_EQ(check({.ip = "::ffff:192.0.2.2"}).remaining, 4);
  for (int key = 0; key < 100; ++key)
    EXPECT_EQ(check({.api_key = std::to_string(key), .ip = "192.0.2.3"}).allowed(), key < 5);

  EXPECT_EQ(allowed_of(2, {.user = "c", .tenant = "a:b"}), 1);
  EXPECT_EQ(allowed_of(2, {.user = "b:c", .tenant = "a"}), 1);
  for (const char* user : {"{x}", "x", "%7Bx%7D", "{x}y"})
    EXPECT_EQ(allowed_of(2, {.user = user}), 1);
  EXPECT_EQ(allowed_of(2, {.key_id = "x"}), 1);
}

TEST_P(Callers, GetAnErrorThatNamesTheMemberAndAreChargedNothing) {
  configure("");
  const std::string long_text(1025, 'x');
  EXPECT_EQ(faulty_member({.path = "/"}), "ip");
  EXPECT_EQ(faulty_member({.user = "u", .ip = "example.com"}), "ip");
  EXPECT_EQ(faulty_member({.user = "u", .tier = "gold"}), "tier");
  EXPECT_EQ(faulty_member({.user = long_text}), "user");
  EXPECT_EQ(faulty_member({.user = "u", .cost = -1}), "cost");
  EXPECT_EQ(faulty_member({.user = "u", .cost = kMaxAmount + 1}), "cost");
  EXPECT_EQ(faulty_member({.user = "u", .units = {{"tokens", -1}}}), "units");
  EXPECT_EQ(faulty_member({.user = "u", .units = {{"tokens", 1}, {"tokens", 2}}}), "units");
  EXPECT_EQ(check({.user = "u"}).remaining, 59);
}

TEST_P(Callers, CannotProvokeAnErrorWithTextOfTheirOwn) {
  configure("{clients: {proxies: [10.0.0.1]}, routes: [{name: a, path: /a, limits: [1/s]}]}");
  const std::string junk = std::string(60'000, '%') + std::string("\0\xff\r\n", 4);
  EXPECT_TRUE(check({.api_key = junk,
                     .ip = "10.0.0.1",
                     .forwarded_for = junk,
                     .method = junk,
                     .path = junk,
                     .target = junk,
                     .request_id = junk})
                  .allowed());
}

ON_BOTH_STORES(Verdicts);

TEST_P(Verdicts, ChargeAllLimitsOrNone) {
  configure("tiers: {free: [2/min, 100/day]}");
  EXPECT_EQ(allowed_of(50, {.user = "u"}), 2);
  EXPECT_THAT(usage("user:u").statuses, ElementsAre("free-min=0", "free-day=98"));
}

TEST_P(Verdicts, TellWhetherWaitingHelps) {
  configure("tiers: {free: [10/min]}");
  EXPECT_TRUE(check({.user = "u", .cost = 8}).allowed());
  EXPECT_EQ(check({.user = "u", .cost = 5}).retry_after, 18s);
  EXPECT_TRUE(check({.user = "u", .cost = 1}).allowed());
  const Answer hopeless = check({.user = "u", .cost = 1'000'000});
  EXPECT_EQ(hopeless.result, Result::kRefused);
  EXPECT_EQ(hopeless.retry_after, std::nullopt);
}

TEST_P(Verdicts, ShowTheLeastLeftOrTheLongestWait) {
  configure("tiers: {free: [2/min, 4/day, 9/h]}");
  EXPECT_EQ(check({.user = "u", .cost = 2}).most_restrictive, "free-min");
  advance(1min);
  EXPECT_EQ(check({.user = "u", .cost = 2}).most_restrictive, "free-day");
  const Answer refusal = check({.user = "u"});
  EXPECT_EQ(refusal.most_restrictive, "free-day");
  EXPECT_THAT(refusal.violated, ElementsAre("free-min", "free-day"));
  ASSERT_EQ(refusal.retry_after, 24h - 1min);
  advance(*refusal.retry_after - 1us);
  EXPECT_FALSE(check({.user = "u"}).allowed());
  advance(1us);
  EXPECT_TRUE(check({.user = "u"}).allowed());
}

TEST_P(Verdicts, CarryUseOverAChangeOfTierOrOrder) {
  configure("tiers: {ten: [10/h], twenty: [20/h, 99/day], five: [5/h]}");
  put_key("k", "ten");
  EXPECT_EQ(allowed_of(50, {.api_key = "secret-k"}), 10);
  put_key("k", "twenty");
  EXPECT_EQ(allowed_of(50, {.api_key = "secret-k"}), 10);
  configure("tiers: {twenty: [99/day, 20/h], five: [5/h]}");
  EXPECT_THAT(check({.key_id = "k"}).statuses, ElementsAre("twenty-day=89", "twenty-h=0"));
  put_key("k", "five");
  EXPECT_THAT(check({.key_id = "k"}).statuses, ElementsAre("five-h=0"));
}

TEST_P(Verdicts, DelayMoreAsTheLimitNears) {
  configure(R"(tiers:
    free: {limits: [10/h], slow_down: {above: 60%, max: 2s}}
    pro: [{rate: 10/s, algorithm: leaky-bucket}])");
  for (const Micros want : {0ms, 0ms, 0ms, 0ms, 0ms, 0ms, 500ms, 1000ms, 1500ms, 2000ms, 0ms})
    EXPECT_EQ(check({.user = "u"}).delay, want);
  for (const Micros want : {0ms, 100ms, 200ms})
    EXPECT_EQ(check({.user = "v", .tier = "pro"}).delay, want);
}

TEST_P(Verdicts, ChargeNeitherADryRunNorARepeat) {
  configure("tiers: {free: [5/h]}");
  const Answer dry = check({.user = "u", .dry_run = true});
  EXPECT_EQ(dry.remaining, 4);
  EXPECT_EQ(dry.ticket, "");
  const std::string ticket = check({.user = "u", .request_id = "r"}).ticket;
  EXPECT_NE(ticket, "");
  advance(1s);
  const Answer repeat = check({.user = "u", .request_id = "r"});
  EXPECT_EQ(repeat.remaining, 4);
  EXPECT_EQ(repeat.ticket, ticket);
  EXPECT_EQ(check({.user = "u", .request_id = "r", .cost = 2}).remaining, 2);
  EXPECT_EQ(check({.user = "v", .request_id = "r"}).remaining, 4);
  advance(14s);
  EXPECT_EQ(check({.user = "u", .request_id = "r"}).remaining, 1);
}

TEST_P(Verdicts, CountWhatAShadowLimitWouldRefuse) {
  configure("tiers: {free: [5/h, {name: trial, rate: 2/h, shadow: true}]}");
  EXPECT_THAT(check({.user = "u"}).statuses, ElementsAre("free-h=4"));
  EXPECT_EQ(allowed_of(4, {.user = "u"}), 4);
  const DecisionCounts counts = stats.counts();
  ASSERT_EQ(counts.shadow.size(), 1);
  EXPECT_EQ(counts.shadow[0].limit, "trial");
  EXPECT_EQ(counts.shadow[0].would_refuse, 3);
}

ON_BOTH_STORES(Routes);

constexpr std::string_view kRoutes = R"(
api: {allow: [192.0.2.10], limits: [{per: ip, rate: 100/h}]}
tiers: {free: [50/h], internal: {limits: unlimited}}
routes:
  - {name: health, path: /healthz, exempt: true}
  - {name: static, path: /static/*, exempt: true}
  - {name: cors, path: /cors, methods: [OPTIONS]}
  - {name: login, path: /login, limits: [{per: target, rate: 3/h}]}
  - {name: export, path: /users/:id/export, limits: [{per: total, rate: 2/h}]}
  - {name: search, methods: [GET], path: /search/*, cost: 5, limits: [{rate: 20/h, tiers: [free]}]}
  - {name: chat, action: chat, tier_limits: false, limits: [{per: tenant, unit: tokens, rate: 1000/month}]}
)";

TEST_P(Routes, CannotBeDodgedOrEarnedByRespelling) {
  configure(kRoutes);
  const std::initializer_list<std::pair<const char*, const char*>> cases = {
      {"/login", "login"},
      {"/login/", "login"},
      {"/login?x=1", "login"},
      {"//LOGIN", "login"},
      {"/%6cogin", "login"},
      {"/static/../login", "login"},
      {"/static/..%2flogin", "login"},
      {"/static/..;/login", "login"},
      {"/users/a%2Fb/export", "export"},
      {"/search/../elsewhere", "search"},
      {"/healthz", "health"},
      {"/healthz?verbose", "health"},
      {"/static/Logo%20A.png", "static"},
      {"/healthz/", ""},
      {"/HEALTHZ", ""},
      {"/x/../healthz", ""},
      {"/static/../other", ""},
      {"", ""}};
  for (const auto& [path, route] : cases)
    EXPECT_EQ(check({.user = "u", .method = "GET", .path = path, .dry_run = true}).route, route)
        << path;
}

TEST_P(Routes, AddTheirLimitsAndCosts) {
  configure(kRoutes);
  EXPECT_THAT(check({.user = "u", .method = "head", .path = "/search/x"}).statuses,
              ElementsAre("free-h=45", "api-ip-h=95", "search-h=15"));
  EXPECT_THAT(check({.user = "u", .method = "POST", .path = "/search/x"}).statuses,
              ElementsAre("free-h=44", "api-ip-h=94"));
  EXPECT_THAT(check({.user = "v", .tier = "internal", .method = "GET", .path = "/search"}).statuses,
              ElementsAre("api-ip-h=95"));
}

TEST_P(Routes, LeaveSomeRequestsFree) {
  configure(kRoutes);
  EXPECT_THAT(check({.user = "u", .path = "/healthz"}).statuses, IsEmpty());
  EXPECT_THAT(check({.user = "u", .method = "OPTIONS", .path = "/login"}).statuses, IsEmpty());
  EXPECT_THAT(check({.user = "u", .ip = "192.0.2.10", .path = "/login"}).statuses, IsEmpty());
  EXPECT_EQ(check({.user = "u", .method = "OPTIONS", .path = "/cors"}).remaining, 49);
}

TEST_P(Routes, ShareLimitsPerTargetTotalAndTenant) {
  configure(kRoutes);
  EXPECT_EQ(allowed_of(2, {.user = "a", .path = "/login", .target = "alice"}), 2);
  EXPECT_EQ(allowed_of(2, {.user = "b", .path = "/login", .target = "alice"}), 1);
  EXPECT_EQ(allowed_of(9, {.user = "b", .path = "/login", .target = "bob"}), 3);
  EXPECT_EQ(allowed_of(9, {.user = "b", .path = "/login"}), 3);

  EXPECT_EQ(allowed_of(1, {.user = "a", .path = "/users/1/export"}), 1);
  EXPECT_EQ(allowed_of(9, {.user = "b", .path = "/users/2/export"}), 1);

  put_key("k", "", "acme");
  EXPECT_THAT(check({.key_id = "k", .action = "chat", .units = {{"tokens", 900}}}).statuses,
              ElementsAre("api-ip-h=99", "chat-tenant-tokens-month=100"));
  EXPECT_TRUE(check({.user = "a", .tenant = "acme", .action = "chat"}).allowed());
  EXPECT_TRUE(check({.tenant = "acme", .action = "chat", .units = {{"tokens", 100}}}).allowed());
  EXPECT_FALSE(check({.user = "a", .tenant = "acme", .action = "chat"}).allowed());
}

TEST_P(Routes, AreShownToTheCallerAndResetByTheOperator) {
  configure(kRoutes);
  put_key("k", "", "acme");
  check({.key_id = "k", .ip = "192.0.2.1", .action = "chat", .units = {{"tokens", 10}}});
  check({.key_id = "k", .ip = "192.0.2.1", .path = "/login", .target = "alice"});
  const Answer shown = describe({.key_id = "k", .ip = "192.0.2.1"});
  EXPECT_EQ(shown.most_restrictive, "free-h");
  EXPECT_THAT(shown.statuses, ElementsAre("free-h=49", "api-ip-h=98", "export-total-h=2",
                                          "search-h=20", "chat-tenant-tokens-month=990"));
  EXPECT_THAT(usage("key:k").statuses, ElementsAre("free-h=49", "search-h=20"));
  EXPECT_THAT(usage("target:alice").statuses, ElementsAre("login-target-h=2"));
  EXPECT_THAT(usage("ip:::ffff:192.0.2.1").statuses,
              ElementsAre("anonymous-min=10", "api-ip-h=98"));

  EXPECT_TRUE(reset("key:k").allowed());
  EXPECT_THAT(usage("key:k").statuses, ElementsAre("free-h=50", "search-h=20"));
  EXPECT_THAT(usage("tenant:acme").statuses, ElementsAre("chat-tenant-tokens-month=990"));
  for (const char* subject : {"k", "key:", "ip:nowhere", "total:api"})
    EXPECT_THROW(usage(subject), RequestError) << subject;
}

ON_BOTH_STORES(Settling);

TEST_P(Settling, RefundsByStatusOnce) {
  configure("{api: {refund: [5xx]}, tiers: {free: [5/h, {rate: 5/day, refund: []}]}}");
  const std::string kept = check({.user = "u"}).ticket;
  const std::string refunded = check({.user = "u"}).ticket;
  EXPECT_EQ(settle({kept, 200}), SettleResult::kSettled);
  EXPECT_EQ(settle({kept, 500}), SettleResult::kAlreadySettled);
  EXPECT_EQ(settle({refunded, 503}), SettleResult::kSettled);
  EXPECT_EQ(settle({refunded, 503}), SettleResult::kAlreadySettled);
  EXPECT_THAT(usage("user:u").statuses, ElementsAre("free-h=4", "free-day=3"));
}

TEST_P(Settling, CorrectsCostAndUnitsAndMayOverdraw) {
  configure("tiers: {free: [10/day, {unit: tokens, rate: 1000/day}]}");
  settle({.ticket = check({.user = "u", .cost = 5, .units = {{"tokens", 500}}}).ticket, .cost = 2});
  EXPECT_THAT(usage("user:u").statuses, ElementsAre("free-day=8", "free-tokens-day=500"));
  settle({.ticket = check({.user = "u"}).ticket, .units = {{"tokens", 4000}}});
  EXPECT_THAT(check({.user = "u"}).violated, ElementsAre("free-tokens-day"));
}

TEST_P(Settling, RefundsOnlyTheWindowThatWasCharged) {
  configure("{api: {refund: [5xx]}, tiers: {free: [2/day]}}");
  advance(24h - 1s);
  const std::string yesterdays = check({.user = "u"}).ticket;
  advance(2s);
  check({.user = "u"});
  EXPECT_EQ(settle({yesterdays, 500}), SettleResult::kSettled);
  EXPECT_THAT(usage("user:u").statuses, ElementsAre("free-day=1"));
}

TEST_P(Settling, GivesNothingBackToACounterThatWasResetSince) {
  configure("{api: {refund: [2xx]}, tiers: {free: [5/h]}}");
  std::vector<std::string> tickets(5);
  for (std::string& ticket : tickets) ticket = check({.user = "u"}).ticket;
  reset("user:u");
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 5);
  for (const std::string& ticket : tickets)
    EXPECT_EQ(settle({ticket, 200}), SettleResult::kSettled);
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 0);
}

TEST_P(Settling, FreesASlotWithTheTicketOfARepeat) {
  configure("tiers: {free: [{concurrent: 1, timeout: 30s}]}");
  check({.user = "u", .request_id = "r"});
  advance(1s);
  EXPECT_EQ(settle({check({.user = "u", .request_id = "r"}).ticket}), SettleResult::kSettled);
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 1);
}

TEST_P(Settling, ChargesTheRepeatOfASettledCheckAfresh) {
  configure("{api: {refund: [5xx]}, tiers: {free: [10/day]}}");
  const CheckRequest request{.user = "u", .request_id = "r", .cost = 4};
  const std::string first = check(request).ticket;
  settle({first, 500});
  const Answer second = check(request);
  EXPECT_EQ(second.remaining, 6);
  EXPECT_NE(second.ticket, first);
  EXPECT_EQ(check(request).ticket, second.ticket);
  EXPECT_EQ(settle({second.ticket, 200}), SettleResult::kSettled);
  EXPECT_EQ(check(request).remaining, 2);
}

TEST_P(Settling, FreesSlotsAsDoesTheirTimeout) {
  configure("tiers: {free: [{concurrent: 2, timeout: 30s}, {concurrent: 3, per: total}]}");
  const std::string first = check({.user = "u"}).ticket;
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 1);
  EXPECT_EQ(allowed_of(5, {.user = "v"}), 1);
  EXPECT_EQ(allowed_of(5, {.user = "u", .will_settle = false}), 5);
  settle({first});
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 1);
  advance(1min);
  EXPECT_EQ(allowed_of(5, {.user = "u"}), 2);
}

TEST_P(Settling, RefusesForgedAndOldTicketsAndSurvivesAReload) {
  configure("{api: {refund: [5xx]}, tiers: {free: [5/day, 5/h]}}");
  const std::string ticket = check({.user = "u"}).ticket;
  const std::string late = check({.user = "u"}).ticket;
  EXPECT_THROW(settle({"A" + ticket, 500}), RequestError);
  EXPECT_THROW(settle({"", 500}), RequestError);
  EXPECT_THROW(settle({ticket, 600}), RequestError);
  configure("{api: {refund: [5xx]}, tiers: {free: [5/day]}}");
  advance(1h - 1us);
  EXPECT_EQ(settle({ticket, 500}), SettleResult::kSettled);
  advance(1us);
  EXPECT_EQ(settle({late, 500}), SettleResult::kExpired);
  EXPECT_THAT(usage("user:u").statuses, ElementsAre("free-day=4"));
}

}  // namespace
}  // namespace headgate::test
