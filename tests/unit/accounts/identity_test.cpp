#include <gmock/gmock.h>

#include "accounts/fleet_identity.hpp"
#include "host.hpp"

namespace headgate {
namespace {

using test::eventually;
using testing::HasSubstr;

class TwoFleets : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REDIS();
    staging.emplace(staging_redis.emplace().policy()).put(key_named("staging"));
    production.emplace(production_redis.emplace().policy());
  }

  void point_staging_at(const test::RedisServer& redis) {
    staging->policy.redis = redis.policy();
    staging->start();
  }

  [[nodiscard]] std::string production_digest() const {
    return production_redis->command({"DUMP", "headgate:1:{registry}:log"}).text +
           std::to_string(production_redis->command({"DBSIZE"}).integer);
  }

  static bool is_refused(const Host& host) {
    return host.account_store->failure().find("another fleet") != std::string::npos;
  }

  // The last release kept no address.
  static void forget_address(Host& host) {
    host.stop();
    std::vector<Record> none;
    StateDatabase(host.folder.path())
        .write_records(none, StateDatabase::Write::kOwn, {{kFleetAddressSetting, ""}});
  }

  std::optional<test::RedisServer> staging_redis;
  std::optional<test::RedisServer> production_redis;
  std::optional<Host> staging;
  std::optional<Host> production;
};

TEST_F(TwoFleets, AHostOfAnotherFleetWritesNothingAndTakesNothing) {
  for (const bool production_has_keys : {false, true}) {
    if (production_has_keys) production->put(key_named("production"));
    const std::string before = production_digest();
    point_staging_at(*production_redis);
    EXPECT_TRUE(is_refused(*staging));
    EXPECT_THAT([&] { staging->account_store->put_keys(many_keys(1000)); },
                testing::ThrowsMessage<StoreUnavailable>(HasSubstr("fleet join")));
    staging->put(Ban{.target = prefix_of("192.0.2.1")});
    EXPECT_EQ(production_digest(), before);
    EXPECT_EQ(staging->tier_of("staging"), "free");
    EXPECT_EQ(staging->tier_of("production"), "unknown");

    point_staging_at(*staging_redis);
    EXPECT_EQ(staging->account_store->failure(), "");
  }
}

TEST_F(TwoFleets, HostsOfTheLastReleaseKnowTheirOwnFleetFromAnother) {
  production->put(key_named("production"));
  forget_address(*production);
  production->start();
  EXPECT_EQ(production->account_store->failure(), "");
  forget_address(*staging);
  point_staging_at(*production_redis);
  EXPECT_TRUE(is_refused(*staging));
}

TEST_F(TwoFleets, TheSameAddressMayLeadToAnotherFleet) {
  production->put(key_named("production"));
  staging->put(key_named("later"));
  const std::string log = "headgate:1:{registry}:log";
  staging_redis->command(
      {"RESTORE", log, "0", production_redis->command({"DUMP", log}).text, "REPLACE"});
  EXPECT_TRUE(eventually([&] { return is_refused(*staging); }));
  EXPECT_EQ(staging->tier_of("production"), "unknown");
}

TEST_F(TwoFleets, ARefusedHostDoesNotSeizeTheRedisWhenItComesBackEmpty) {
  production->put(key_named("production"));
  point_staging_at(*production_redis);
  production->stop();
  production_redis->restart();
  staging->start();
  EXPECT_TRUE(is_refused(*staging));
  production->start();
  const Host fresh(production_redis->policy());
  EXPECT_EQ(fresh.tier_of("production"), "free");
  EXPECT_EQ(fresh.tier_of("staging"), "unknown");
}

TEST_F(TwoFleets, AnEmptyRedisIsRefilledEvenIfANewHostGetsThereFirst) {
  production->put(key_named("production"));
  production->stop();
  production_redis->restart();
  const Host fresh(production_redis->policy());
  fresh.put(key_named("fresh"));
  production->start();
  EXPECT_TRUE(fresh.learns("production", "free"));
  EXPECT_EQ(production->tier_of("fresh"), "free");
}

TEST_F(TwoFleets, AFleetMovesToAnEmptyRedisByItself) {
  Host second(staging_redis->policy());
  const test::RedisServer elsewhere;
  point_staging_at(elsewhere);
  second.policy.redis = elsewhere.policy();
  second.start();
  EXPECT_EQ(second.account_store->failure(), "");
  EXPECT_EQ(Host(elsewhere.policy()).tier_of("staging"), "free");
}

TEST_F(TwoFleets, AHostThatJoinsLeavesItsFleetBehind) {
  production->put(key_named("both", "production"));
  staging->put(key_named("both", "staging"));
  point_staging_at(*production_redis);
  staging->put(Ban{.target = prefix_of("192.0.2.1")});
  EXPECT_FALSE(production->account_store->join(OwnRecords::kDrop, [] {}));
  EXPECT_TRUE(staging->account_store->join(OwnRecords::kDrop, [] {}));
  staging->put(key_named("afterwards"));
  ASSERT_TRUE(production->learns("afterwards", "free"));
  staging->start();
  for (const Host* host : {&*staging, &*production}) {
    EXPECT_EQ(host->tier_of("both"), "production");
    EXPECT_EQ(host->tier_of("staging"), "unknown");
    EXPECT_FALSE(host->is_banned("192.0.2.1"));
    EXPECT_THAT(host->account_store->ticket_keys(), testing::SizeIs(1));
  }
  point_staging_at(*staging_redis);
  EXPECT_TRUE(is_refused(*staging));
}

}  // namespace
}  // namespace headgate
