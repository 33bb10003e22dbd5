#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>

#include "algorithms/window_end.hpp"
#include "base/time_zone.hpp"
#include "rig.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;

Instant utc(std::string_view text) { return parse_iso_instant(text).value(); }

Limit calendar_limit(Period period, const char* zone, std::uint8_t first_day = 1) {
  period.calendar = {zone != nullptr ? TimeZone::parse(zone) : nullptr, first_day};
  return {.algorithm = Algorithm::kFixedWindow, .period = period};
}

constexpr Period kMonthly{days(30), true};
constexpr Period kDaily{days(1)};

TEST(Calendar, TurnsOnTheCyclesDayAtTheZonesMidnight) {
  const std::initializer_list<std::tuple<Limit, const char*, const char*>> cases = {
      {calendar_limit(kMonthly, nullptr, 15), "2026-01-14T23:59:59", "2026-01-15T00:00:00"},
      {calendar_limit(kMonthly, nullptr, 15), "2026-12-15T00:00:00", "2027-01-15T00:00:00"},
      {calendar_limit(kMonthly, nullptr, 31), "2026-01-31T00:00:00", "2026-02-28T00:00:00"},
      {calendar_limit(kMonthly, nullptr, 31), "2026-02-28T00:00:00", "2026-03-31T00:00:00"},
      {calendar_limit(kMonthly, nullptr, 30), "2028-02-01T00:00:00", "2028-02-29T00:00:00"},
      {calendar_limit(kMonthly, "Asia/Kolkata"), "2026-01-31T18:30:00", "2026-02-28T18:30:00"},
      // Days of 23 and 25 hours.
      {calendar_limit(kDaily, "America/New_York"), "2026-03-08T05:00:00", "2026-03-09T04:00:00"},
      {calendar_limit(kDaily, "America/New_York"), "2026-11-01T04:00:00", "2026-11-02T05:00:00"},
      // Midnight is skipped; midnight comes twice; a whole date is skipped.
      {calendar_limit(kDaily, "America/Sao_Paulo"), "2017-10-14T12:00:00", "2017-10-15T03:00:00"},
      {calendar_limit(kDaily, "America/Havana"), "2023-11-05T04:30:00", "2023-11-06T05:00:00"},
      {calendar_limit(kDaily, "Pacific/Apia"), "2011-12-30T09:00:00", "2011-12-30T10:00:00"},
      // At 00:01 the clocks went back to 23:01.
      {calendar_limit(kDaily, "America/St_Johns"), "2010-11-07T03:00:00", "2010-11-08T03:30:00"}};
  for (const auto& [limit, at, end] : cases)
    EXPECT_EQ(format_instant(window_end(limit, utc(at))), format_instant(utc(end))) << at;
}

TEST(Calendar, KnowsZonesByNameAlone) {
  EXPECT_EQ(TimeZone::find("UTC"), TimeZone::find("UTC"));
  for (const char* name :
       {"", "Mars/Olympus", "localtime", "/etc/localtime", "Europe/../UTC", "Europe", "right/UTC"})
    EXPECT_EQ(TimeZone::find(name), nullptr) << name;
}

class Terms : public LimiterRig {
 protected:
  static AccountTerms overriding(const std::string& name, std::int64_t count, Period period) {
    AccountTerms terms;
    terms.limits.push_back({name, "", count, period});
    return terms;
  }
  static AccountTerms cycle(unsigned day, const std::string& zone = {}) {
    AccountTerms terms;
    terms.cycle_start = std::chrono::year(2026) / 1 / day;
    terms.timezone = zone;
    return terms;
  }

  void set_key(const std::string& id, const AccountTerms& terms) {
    ApiKey key = account_cache.key_by_id(id).value();
    key.terms = terms.packed();
    account_store->put_keys({&key, 1});
  }
  void set_tenant(const AccountTerms& terms, const std::string& tier = {}) {
    account_store->put_tenant({"acme", tier, terms.packed()});
  }
  // Of a caller who has nothing left.
  std::string turn_of(const CheckRequest& request) {
    return format_instant(now + check(request).retry_after.value_or(Micros()));
  }
  bool is_promoted(const char* address) {
    return account_cache.is_promoted(*parse_prefix(address), now);
  }

  const CheckRequest by_key{.api_key = "secret-k"};
};

INSTANTIATE_TEST_SUITE_P(, Terms, testing::Values(StoreKind::kMemory, StoreKind::kRedis),
                         [](const auto& kind) {
                           return kind.param == StoreKind::kMemory ? "Memory" : "Redis";
                         });

constexpr std::string_view kQuotaPolicy = "tiers: {free: [{name: quota, rate: 5/month}]}";

TEST_P(Terms, ASuspensionHoldsHoweverTheCallerIsNamedAndChargesNothing) {
  configure(R"(
api: {allow: [192.0.2.1]}
tiers: {free: [5/h]}
routes: [{name: open, path: /open, exempt: true}])");
  put_key("k", "", "acme");
  put_key("other", "");
  AccountTerms suspended;
  suspended.suspended = true;
  set_tenant(suspended);
  for (const CheckRequest& request : std::initializer_list<CheckRequest>{
           by_key,
           {.key_id = "k"},
           {.api_key = "secret-k", .tenant = "another", .tier = "free"},
           {.api_key = "secret-k", .ip = "192.0.2.1", .path = "/open"},
           {.api_key = "secret-other", .more_api_keys = {"secret-k"}},
           {.user = "u", .tenant = "acme", .dry_run = true},
           {.tenant = "acme"}}) {
    EXPECT_EQ(check(request).result, Result::kForbidden);
    EXPECT_EQ(describe(request).result, Result::kForbidden);
  }
  // Or a browser could not read the refusal.
  EXPECT_TRUE(check({.tenant = "acme",
                     .ip = "192.0.2.2",
                     .method = "OPTIONS",
                     .path = "/",
                     .preflight = true})
                  .allowed());
  EXPECT_TRUE(check({.api_key = "secret-k", .cost = 1, .reported = true}).allowed());
  set_tenant({});
  EXPECT_EQ(allowed_of(9, by_key), 4);
}

TEST_P(Terms, AKeyExpiresOnTime) {
  configure("");
  put_key("k", "pro");
  AccountTerms terms;
  terms.expires_at = now + 1h;
  set_key("k", terms);
  advance(1h - 1us);
  EXPECT_TRUE(check(by_key).allowed());
  advance(1us);
  EXPECT_EQ(check(by_key).result, Result::kForbidden);
}

TEST_P(Terms, BothSecretsAreOneCallerUntilTheOverlapEnds) {
  configure(kQuotaPolicy);
  ApiKey key{.id = "k", .secret_hash = hash_secret("the-first-long-secret")};
  rotate_secret(key, hash_secret("second"), now + 24h, now);
  rotate_secret(key, hash_secret("third"), now + 48h, now);
  account_store->put_keys({&key, 1});
  const CheckRequest first{.api_key = "the-first-long-secret", .ip = "192.0.2.1"};
  EXPECT_EQ(check(first).remaining, 4);
  EXPECT_EQ(check({.api_key = "second", .more_api_keys = {"third"}}).remaining, 3);
  advance(24h);
  EXPECT_EQ(check(first).subject, "ip:192.0.2.1");
  EXPECT_EQ(check({.key_id = "the-first-long-secret"}).result, Result::kForbidden);
  EXPECT_EQ(check({.api_key = "second"}).remaining, 2);
}

TEST_P(Terms, AnOverrideKeepsUseAndTheKeysOutranksTheTenants) {
  configure(kQuotaPolicy);
  put_key("k", "", "acme");
  put_key("sibling", "", "acme");
  EXPECT_EQ(allowed_of(9, by_key), 5);
  set_tenant(overriding("quota", 8, kMonthly));
  EXPECT_EQ(allowed_of(9, by_key), 3);
  set_key("k", overriding("quota", 10, kMonthly));
  EXPECT_EQ(allowed_of(9, by_key), 2);
  EXPECT_EQ(allowed_of(20, {.key_id = "sibling"}), 8);
  EXPECT_EQ(allowed_of(20, {.user = "u", .tenant = "acme"}), 8);
  EXPECT_EQ(allowed_of(20, {.user = "u"}), 5);

  set_key("k", overriding("quota", 11, kDaily));
  EXPECT_EQ(allowed_of(9, by_key), 1);
  EXPECT_EQ(turn_of(by_key), "2091-03-02T00:00:00Z");
}

TEST_P(Terms, AnOverrideScalesABurstAndLeavesNoProgressFromALongerPeriod) {
  configure("tiers: {free: [{name: rate, rate: 10/h, burst: 5}, {name: slots, concurrent: 99}]}");
  put_key("k", "");
  EXPECT_EQ(allowed_of(4, by_key), 4);
  advance(5min);
  EXPECT_EQ(allowed_of(4, by_key), 1);
  set_key("k", overriding("rate", 20, {1s}));
  EXPECT_EQ(allowed_of(20, by_key), 5);
  advance(2min);
  set_key("k", overriding("slots", 2, {}));
  EXPECT_EQ(allowed_of(9, by_key), 2);
}

TEST_P(Terms, ACycleMovesTheWindowInProgressAndRefillsNothing) {
  configure(kQuotaPolicy);
  put_key("k", "", "acme");
  EXPECT_EQ(allowed_of(9, by_key), 5);
  advance(days(19));
  set_tenant(cycle(15));
  EXPECT_EQ(turn_of(by_key), "2091-04-15T00:00:00Z");
  now = utc("2091-04-14T23:59:59");
  EXPECT_FALSE(check(by_key).allowed());
  advance(1s);
  EXPECT_EQ(allowed_of(9, by_key), 5);

  set_tenant(cycle(31, "Europe/Berlin"));
  EXPECT_EQ(turn_of(by_key), "2091-04-29T22:00:00Z");
  now = utc("2091-04-29T22:00:00");
  EXPECT_EQ(allowed_of(9, by_key), 5);
  set_tenant({});
  EXPECT_EQ(turn_of(by_key), "2091-05-01T00:00:00Z");
}

TEST_P(Terms, AnIdleKeysWindowMovesWhenAsked) {
  configure(kQuotaPolicy);
  put_key("k", "", "acme");
  advance(days(19));
  EXPECT_EQ(allowed_of(9, by_key), 5);
  set_tenant(cycle(15));
  move_windows("key:k");
  advance(days(20));
  EXPECT_EQ(turn_of(by_key), "2091-04-15T00:00:00Z");
}

TEST_P(Terms, ASettlementCountsInTheTenantsCycle) {
  configure(kQuotaPolicy);
  put_key("k", "");
  advance(days(19));
  set_tenant(cycle(15));
  const CheckRequest request{.api_key = "secret-k", .tenant = "acme"};
  const std::string refunded = check(request).ticket;
  const std::string raised = check(request).ticket;
  settle({.ticket = refunded, .cost = 0});
  settle({.ticket = raised, .cost = 3});
  advance(days(20));
  EXPECT_EQ(allowed_of(9, request), 2);
}

TEST_P(Terms, ACounterThatOthersShareKeepsItsCalendar) {
  configure("tiers: {free: [{name: all, per: total, rate: 1/month}]}");
  set_tenant(cycle(15));
  const CheckRequest request{.user = "u", .tenant = "acme"};
  EXPECT_TRUE(check(request).allowed());
  EXPECT_EQ(turn_of(request), "2091-04-01T00:00:00Z");
}

TEST_P(Terms, ALimitsZoneMovesMidnightThroughAYearOfClockChanges) {
  configure("tiers: {free: [1/day]}");
  const CheckRequest request{.user = "u"};
  advance(10h);
  EXPECT_TRUE(check(request).allowed());
  configure("tiers: {free: [{rate: 1/day, timezone: America/New_York}]}");
  std::map<Micros, int> days_by_length;
  now = utc(turn_of(request));
  EXPECT_EQ(now, utc("2091-03-02T05:00:00"));
  for (int day = 0; day < 365; ++day) {
    ASSERT_TRUE(check(request).allowed()) << day;
    const Micros length = check(request).retry_after.value();
    ++days_by_length[length];
    advance(length - 1us);
    ASSERT_FALSE(check(request).allowed()) << day;
    advance(1us);
  }
  EXPECT_EQ(days_by_length, (std::map<Micros, int>{{23h, 1}, {24h, 363}, {25h, 1}}));
}

TEST_P(Terms, PromotionsEndWithATenantsTierASuspensionOrAnExpiry) {
  configure(
      R"(edge: {promotion: {for: 1h}, rules: [{name: a, from: ["tier:pro"], limits: unlimited}]})");
  put_key("k", "", "acme");
  put_key("own", "pro", "acme");
  put_key("brief", "pro");
  const auto promote_all = [this] {
    set_tenant({}, "pro");
    advance(7min);
    check({.key_id = "k", .ip = "192.0.2.1"});
    check({.user = "u", .tenant = "acme", .ip = "192.0.2.2"});
    check({.key_id = "own", .ip = "192.0.2.3"});
    check({.key_id = "brief", .ip = "192.0.2.4"});
  };
  const auto promoted = [this] {
    return fmt::format("{:d}{:d}{:d}{:d}", is_promoted("192.0.2.1"), is_promoted("192.0.2.2"),
                       is_promoted("192.0.2.3"), is_promoted("192.0.2.4"));
  };
  AccountTerms suspended;
  suspended.suspended = true;
  promote_all();
  set_tenant(cycle(15), "pro");
  EXPECT_EQ(promoted(), "1111");
  set_tenant({}, "free");
  EXPECT_EQ(promoted(), "0011");
  promote_all();
  account_store->remove_tenant("acme");
  EXPECT_EQ(promoted(), "0011");
  promote_all();
  set_tenant(suspended, "pro");
  EXPECT_EQ(promoted(), "0001");
  set_key("brief", suspended);
  EXPECT_EQ(promoted(), "0000");

  AccountTerms expiring;
  expiring.expires_at = now + 10min;
  set_key("brief", expiring);
  promote_all();
  EXPECT_EQ(promoted(), "1111");
  advance(3min);
  EXPECT_EQ(promoted(), "1110");
}

}  // namespace
}  // namespace headgate::test
