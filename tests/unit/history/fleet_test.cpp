#include <fmt/format.h>
#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "host.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

class FleetHistory : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REDIS();
    server.emplace();
  }

  HistoryHost& add_host(const HistoryPolicy& limits = {}) {
    return hosts.emplace_back(now, limits, &*server);
  }
  void run_seconds(int seconds) {
    for (; seconds > 0; --seconds, now += 1s) {
      for (HistoryHost& host : hosts) host.tick();
    }
  }
  // As Redis counts them.
  std::int64_t redis_bytes() {
    std::int64_t bytes = 0;
    for (const redis::Reply& key : server->command({"KEYS", "*"}).elements)
      bytes += server->command({"MEMORY", "USAGE", key.text, "SAMPLES", "0"}).integer;
    return bytes;
  }
  void empty_redis() { server->command({"FLUSHALL"}); }

  Instant now = kFirstHour;
  std::optional<RedisServer> server;
  std::deque<HistoryHost> hosts;
};

TEST_F(FleetHistory, EveryHostEndsWithEveryRequestOnceWhateverFails) {
  std::mt19937 random(7);
  for (int host = 0; host < 3; ++host) add_host();
  Costs expected;
  for (int step = 0; step < 900; ++step) {
    HistoryHost& host = hosts[random() % hosts.size()];
    const std::string user = fmt::format("user:{}", random() % 20);
    const std::int64_t cost = 1 + static_cast<std::int64_t>(random() % 100);
    host.use({.user = user}, cost);
    expected[user + "//"] += cost;
    switch (random() % 60) {
      case 0:
        empty_redis();
        break;
      case 1:  // an eviction
        server->command({"DEL", server->command({"RANDOMKEY"}).text});
        break;
      case 2:  // a failover to a replica that was behind
        server->command({"ZPOPMAX", "headgate:1:{history}:catalog", "5"});
        break;
      case 3:
        host.restart();
        break;
      case 4:
      case 5:
        host.cut_off = host.cut_off.empty() ? "cut off" : "";
        break;
      case 6:
        now += 50min;
        break;
      default:
        now += 1s;
        host.tick();
    }
  }
  for (HistoryHost& host : hosts) host.cut_off.clear();
  add_host();
  now += 1min;
  run_seconds(6);
  const HourRange by_hours{kFirstHour - 1h, kFirstHour + 23h};
  ASSERT_LT(now, by_hours.to);
  for (HistoryHost& host : hosts) {
    EXPECT_THAT(host.history->catch_up(kAllTime), testing::IsEmpty());
    EXPECT_EQ(host.costs(), expected);
    EXPECT_EQ(host.costs(by_hours), expected);
  }
}

TEST_F(FleetHistory, WhatALostHostCountedOutlivesItAndRedis) {
  add_host().use({.user = "user:ann"}, 3);
  add_host();
  run_seconds(1);
  hosts.pop_front();
  empty_redis();
  run_seconds(1);
  hosts.clear();
  add_host().tick();
  EXPECT_EQ(hosts[0].costs(), (Costs{{"user:ann//", 3}}));
}

TEST_F(FleetHistory, ACopyOfAStateFolderCountsNothingTwice) {
  add_host().use({.user = "user:ann"}, 1);
  hosts[0].history->save();
  hosts[0].history.reset();
  add_host().history.reset();
  std::filesystem::copy_file(hosts[0].folder.path() / "history.db",
                             hosts[1].folder.path() / "history.db",
                             std::filesystem::copy_options::overwrite_existing);
  for (HistoryHost& host : hosts) {
    host.restart(true);
    host.use({.user = "user:ann"}, 10);
  }
  run_seconds(2);
  for (const HistoryHost& host : hosts) EXPECT_EQ(host.costs(), (Costs{{"user:ann//", 21}}));
}

TEST_F(FleetHistory, ANewHostGetsMoreThanRedisHasRoomForAndSaysSoUntilThen) {
  const HistoryPolicy limits{.max_redis_bytes = 200'000};
  std::mt19937_64 random(3);
  add_host(limits);
  for (int day = 0; day < 20; ++day, now += 24h) {
    for (int user = 0; user < 800; ++user)
      hosts[0].use({.user = fmt::format("user:{:x}", random())});
    run_seconds(2);
    ASSERT_LE(redis_bytes(), limits.max_redis_bytes);
  }
  ASSERT_GT(hosts[0].history->health().disk_bytes, 2 * limits.max_redis_bytes);

  HistoryHost& late = add_host(limits);
  EXPECT_THAT(late.history->catch_up(kAllTime), testing::SizeIs(1));
  for (int second = 0; !late.history->catch_up(kAllTime).empty(); ++second) {
    ASSERT_LT(second, 60);
    run_seconds(1);
    ASSERT_LE(redis_bytes(), limits.max_redis_bytes);
  }
  EXPECT_EQ(late.costs().size(), 20U * 800);
  EXPECT_TRUE(late.costs() == hosts[0].costs());

  // At rest, nothing goes back and forth.
  run_seconds(30);
  const auto newest = [this] {
    return server->command({"ZRANGE", "headgate:1:{history}:catalog", "-1", "-1", "WITHSCORES"})
        .elements.at(1)
        .text;
  };
  const std::string before = newest();
  run_seconds(70);
  EXPECT_EQ(newest(), before);
}

TEST_F(FleetHistory, AHostThatIsCutOffVouchesOnlyForWhatWasOverBefore) {
  now += 30h;
  add_host().tick();
  hosts[0].cut_off = "Redis is down";
  now += 1s;
  EXPECT_THAT(hosts[0].history->catch_up({kFirstHour, kFirstHour + 24h}), testing::IsEmpty());
  EXPECT_THAT(hosts[0].history->catch_up(kAllTime),
              testing::ElementsAre(testing::HasSubstr("Redis is down")));
}

TEST_F(FleetHistory, AnotherFleetGetsNoneOfIt) {
  HistoryHost& host = add_host();
  host.use({.user = "user:staging"});
  host.tick();
  host.policy.set(std::make_shared<Policy>(Policy{.store = {.prefix = "production"}}));
  host.restart();
  host.use({.user = "user:left"});
  host.history->save();
  EXPECT_EQ(host.costs(), (Costs{{"user:left//", 1}}));
  host.history->leave_fleet();
  host.use({.user = "user:ann"});
  run_seconds(2);
  EXPECT_EQ(host.costs(), (Costs{{"user:ann//", 1}}));
}

}  // namespace
}  // namespace headgate::test
