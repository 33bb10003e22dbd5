#include "transport/redis/topology.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "driver.hpp"

namespace headgate::redis {
namespace {

using Cluster = WithRedis;
using Sentinel = WithRedis;

TEST(Redirection, NamesItsTarget) {
  const HostPort asked{"asked", 1};
  EXPECT_EQ(parse_redirection("MOVED 3999 10.0.0.1:6381", asked), (HostPort{"10.0.0.1", 6381}));
  EXPECT_EQ(parse_redirection("ASK 1 2001:db8::1:7000", asked), (HostPort{"2001:db8::1", 7000}));
  EXPECT_EQ(parse_redirection("MOVED 1 :7001", asked), (HostPort{"asked", 7001}));
  EXPECT_EQ(parse_redirection("MOVED 1 host:70000", asked), std::nullopt);
  EXPECT_EQ(parse_redirection("MOVED", asked), std::nullopt);
}

TEST_F(Cluster, RoutesFollowsAMovingSlotAndOutlivesANode) {
  test::RedisCluster cluster;
  for (const std::string key : {"123456789", "", "{a}b", "{}a", "a{b", "x{{a}}", "a{b}{c}", "\xff"})
    EXPECT_EQ(slot_of(key), cluster.node(0).command({"CLUSTER", "KEYSLOT", key}).integer) << key;

  RedisPolicy policy = cluster.policy();
  policy.hosts = {{"127.0.0.1", test::unused_port()}, policy.hosts.front()};
  Driver driver(policy);
  const Script both("redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])");
  for (int i = 0; i < 30; ++i)
    ASSERT_EQ(driver.run(both, {fmt::format("{{{}}}a", i), fmt::format("{{{}}}b", i)}).integer, 1);
  EXPECT_TRUE(driver.client.up());
  for (std::size_t i = 0; i < cluster.size(); ++i)
    EXPECT_GT(cluster.node(i).command({"DBSIZE"}).integer, 0);

  const std::string slot = std::to_string(slot_of("7"));
  const std::size_t owner = cluster.first_owner_of(slot_of("7"));
  test::RedisServer& from = cluster.node(owner);
  test::RedisServer& to = cluster.node((owner + 1) % cluster.size());
  const std::string to_id = to.command({"CLUSTER", "MYID"}).text;
  const auto migrate = [&](const std::string& key) {
    from.command({"MIGRATE", "127.0.0.1", std::to_string(to.port()), key, "0", "5000"});
  };
  to.command({"CLUSTER", "SETSLOT", slot, "IMPORTING", from.command({"CLUSTER", "MYID"}).text});
  from.command({"CLUSTER", "SETSLOT", slot, "MIGRATING", to_id});
  migrate("{7}a");
  to.command({"SCRIPT", "FLUSH"});
  EXPECT_EQ(driver.call({"INCR", "{7}a"}).integer, 2) << "ASK";
  driver.loop.after(std::chrono::milliseconds(100), [&] { migrate("{7}b"); });
  EXPECT_EQ(driver.run(both, {"{7}a", "{7}b"}).integer, 2) << "TRYAGAIN, ASK, then NOSCRIPT";
  to.command({"CLUSTER", "SETSLOT", slot, "NODE", to_id});
  from.command({"CLUSTER", "SETSLOT", slot, "NODE", to_id});
  EXPECT_EQ(driver.run(both, {"{7}a", "{7}b"}).integer, 3) << "MOVED";

  EXPECT_THAT(Driver(from.policy()).call({"GET", "{7}a"}).text,
              testing::HasSubstr("redis+cluster://"));

  from.kill();
  ASSERT_TRUE(driver.goes_down());
  EXPECT_EQ(driver.call({"GET", "{7}b"}).text, "3");
  from.restart();
  EXPECT_TRUE(driver.comes_up());
}

TEST_F(Sentinel, FindsThePrimaryAndFollowsItWhileTheOldOneStillAnswers) {
  const test::RedisServer first("requirepass hunter2");
  const test::RedisServer second("requirepass hunter2");
  const test::RedisServer sentinel(
      fmt::format("sentinel monitor main 127.0.0.1 {} 1", first.port()),
      test::RedisServer::Mode::kSentinel);
  RedisPolicy policy{.topology = RedisPolicy::Topology::kSentinel,
                     .hosts = {{"127.0.0.1", test::unused_port()}, {"127.0.0.1", sentinel.port()}},
                     .primary_name = "main",
                     .password = "hunter2"};
  Driver driver(policy);
  const auto talks_to = [&](const test::RedisServer& server) {
    const Reply reply = driver.call({"CONFIG", "GET", "port"});
    return !reply.failed() && reply.elements.at(1).text == std::to_string(server.port());
  };
  EXPECT_TRUE(talks_to(first));
  sentinel.command({"SENTINEL", "REMOVE", "main"});
  sentinel.command(
      {"SENTINEL", "MONITOR", "main", "127.0.0.1", std::to_string(second.port()), "1"});
  EXPECT_TRUE(driver.run_until([&] { return talks_to(second); }));

  policy.primary_name = "mian";
  EXPECT_THAT(Driver(policy).call({"PING"}).text, testing::HasSubstr("no primary named \"mian\""));
  EXPECT_THAT(Driver(sentinel.policy()).call({"PING"}).text,
              testing::HasSubstr("redis+sentinel://"));
}

}  // namespace
}  // namespace headgate::redis
