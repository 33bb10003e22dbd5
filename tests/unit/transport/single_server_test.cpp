#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <filesystem>
#include <optional>

#include "base/file_descriptor.hpp"
#include "driver.hpp"

namespace headgate::redis {
namespace {

using namespace std::chrono_literals;
using test::RedisServer;
using testing::HasSubstr;
using testing::Not;
using Kind = Reply::Kind;
using SingleServer = WithRedis;

std::int64_t statistic(const RedisServer& server, const std::string& name) {
  const std::string info = server.command({"INFO", "stats"}).text;
  return std::stoll(info.substr(info.find(name + ":") + name.size() + 1));
}

TEST_F(SingleServer, GivesEveryKindOfReply) {
  const RedisServer server;
  Driver driver(server.policy());
  const std::string binary("a\0\r\n b", 6);
  EXPECT_EQ(driver.call({"SET", "k", binary}).text, "OK");
  EXPECT_EQ(driver.call({"INCRBY", "n", "-9007199254740993"}).integer, -9007199254740993);
  const Reply array = driver.call({"MGET", "k", "absent"});
  ASSERT_EQ(array.elements.size(), 2);
  EXPECT_EQ(array.elements[0].text, binary);
  EXPECT_EQ(array.elements[1].kind, Kind::kNil);
  EXPECT_TRUE(driver.call({"LPOP", "k"}).is_error("WRONGTYPE"));
  const std::string large(3'000'000, 'x');
  EXPECT_EQ(driver.call({"ECHO", large}).text, large);
}

TEST_F(SingleServer, CommandsOfOneTurnShareAWriteAndKeepTheirOrder) {
  const RedisServer server;
  Driver driver(server.policy());
  ASSERT_TRUE(driver.comes_up());
  const auto reads_before = statistic(server, "total_reads_processed");
  std::vector<std::int64_t> counts;
  for (int i = 0; i < 300; ++i)
    driver.client.command("n", {"INCR", "n"}, kPatient,
                          [&](const Reply& reply) { counts.push_back(reply.integer); });
  ASSERT_TRUE(driver.run_until([&] { return counts.size() == 300; }));
  EXPECT_TRUE(std::ranges::is_sorted(counts));
  EXPECT_EQ(counts.back(), 300);
  EXPECT_LE(statistic(server, "total_reads_processed") - reads_before, 4);
}

TEST_F(SingleServer, ResendsAScriptAfterAFlushAndRunsItOnce) {
  const RedisServer server;
  Driver driver(server.policy());
  const Script script("return redis.call('INCR', KEYS[1])");
  EXPECT_EQ(script.sha1(), server.command({"SCRIPT", "LOAD", script.source()}).text);
  EXPECT_EQ(driver.run(script, {"n"}).integer, 1);
  server.command({"SCRIPT", "FLUSH"});
  EXPECT_EQ(driver.run(script, {"n"}).integer, 2);
}

TEST_F(SingleServer, APausedServerCostsOneTimeoutAndNothingRunsTwice) {
  const RedisServer server;
  Driver driver(server.policy());
  ASSERT_TRUE(driver.comes_up());
  server.pause();
  EXPECT_EQ(driver.call({"INCR", "n"}, 20ms).kind, Kind::kUnknown);
  EXPECT_FALSE(driver.client.up());
  EXPECT_EQ(driver.call({"INCR", "n"}, 1h).kind, Kind::kNotSent);
  EXPECT_THAT(driver.client.last_failure(), HasSubstr("did not answer"));
  server.resume();
  ASSERT_TRUE(driver.comes_up());
  EXPECT_EQ(driver.call({"ECHO", "not the late reply"}).text, "not the late reply");
  EXPECT_EQ(driver.call({"GET", "n"}).text, "1");
}

TEST_F(SingleServer, NoticesSilenceOnAnIdleConnection) {
  const RedisServer server;
  Driver driver(server.policy());
  ASSERT_TRUE(driver.comes_up());
  server.pause();
  ASSERT_TRUE(driver.goes_down());
  server.resume();
  EXPECT_TRUE(driver.comes_up());
}

TEST_F(SingleServer, AServerPausedFromTheStartCostsOneTimeout) {
  const RedisServer server;
  server.pause();
  Driver driver(server.policy());
  EXPECT_EQ(driver.client.last_failure(), "");
  EXPECT_EQ(driver.call({"INCR", "n"}, 20ms).kind, Kind::kNotSent);
  EXPECT_EQ(driver.call({"INCR", "n"}, 1h).kind, Kind::kNotSent);
  server.resume();
  ASSERT_TRUE(driver.comes_up());
  EXPECT_EQ(driver.call({"INCR", "n"}).integer, 1);
}

TEST_F(SingleServer, ComesUpWhenAnAbsentServerAppears) {
  RedisServer server;
  server.kill();
  Driver driver(server.policy());
  const Reply reply = driver.call({"PING"}, 1h);
  EXPECT_EQ(reply.kind, Kind::kNotSent);
  EXPECT_THAT(reply.text, HasSubstr("Connection refused"));
  server.restart();
  ASSERT_TRUE(driver.comes_up());
  EXPECT_EQ(driver.client.last_failure(), "");
}

TEST_F(SingleServer, ABrokenConnectionLeavesTheOutcomeUnknown) {
  RedisServer server;
  Driver driver(server.policy());
  ASSERT_TRUE(driver.comes_up());
  driver.loop.after(10ms, [&] { server.kill(); });
  EXPECT_EQ(driver.call({"BLPOP", "list", "0"}, 1h).kind, Kind::kUnknown);
}

TEST_F(SingleServer, LeavesADemotedPrimaryAndReturnsWhenItIsPromoted) {
  const RedisServer server;
  const RedisServer other;
  Driver driver(server.policy());
  const Script script("return redis.call('INCR', KEYS[1])");
  ASSERT_EQ(driver.run(script, {"n"}).integer, 1);
  server.command({"REPLICAOF", "127.0.0.1", std::to_string(other.port())});
  EXPECT_TRUE(driver.run(script, {"n"}).is_error("READONLY"));
  EXPECT_THAT(driver.client.last_failure(), HasSubstr("replica"));
  server.command({"REPLICAOF", "NO", "ONE"});
  ASSERT_TRUE(driver.comes_up());
  EXPECT_EQ(driver.run(script, {"m"}).integer, 1);
}

TEST_F(SingleServer, RefusesWhatWouldOverfillItsQueue) {
  const RedisServer server;
  Driver driver(server.policy());
  ASSERT_TRUE(driver.comes_up());
  server.pause();
  const std::string megabyte(1 << 20, 'x');
  for (int i = 0; i < 33; ++i)
    driver.client.command("k", {"SET", "k", megabyte}, 1h, [](const Reply&) {});
  const Reply reply = driver.call({"PING"}, 1h);
  EXPECT_EQ(reply.kind, Kind::kNotSent);
  EXPECT_THAT(reply.text, HasSubstr("too many commands"));
}

TEST_F(SingleServer, LogsInAndSelectsItsDatabase) {
  const RedisServer server("user default off\nuser gate on >hunter2 ~* +get +set +select");
  RedisPolicy policy = server.policy();
  policy.user = "gate";
  policy.password = "hunter2";
  Driver first(policy);
  policy.database = 3;
  Driver third(policy);
  EXPECT_EQ(third.call({"SET", "k", "3"}).text, "OK");
  EXPECT_EQ(first.call({"GET", "k"}).kind, Kind::kNil);
  EXPECT_EQ(third.call({"GET", "k"}).text, "3");
}

TEST_F(SingleServer, SaysWhyItCannotLogInWithoutThePassword) {
  struct Case {
    std::string config;
    std::string password;
    std::string cause;
  };
  for (const auto& [config, password, cause] :
       {Case{"requirepass right", "hunter2", "WRONGPASS"}, Case{"requirepass right", "", "NOAUTH"},
        Case{"", "hunter2", "no password set"},
        Case{"rename-command AUTH \"\"", "hunter2", "refused to log in"}}) {
    const RedisServer server(config);
    RedisPolicy policy = server.policy();
    policy.password = password;
    const Reply reply = Driver(policy).call({"GET", "k"});
    EXPECT_EQ(reply.kind, Kind::kNotSent) << config;
    EXPECT_THAT(reply.text, HasSubstr(cause));
    EXPECT_THAT(reply.text, Not(HasSubstr("hunter2")));
  }
}

TEST_F(SingleServer, ResolvesANameButStartsNoThreadBeforeTheLoopRuns) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const RedisServer server;
  const auto before = threads();
  Driver driver({.hosts = {{"localhost", server.port()}}});
  EXPECT_LE(threads(), before);
  EXPECT_EQ(driver.call({"PING"}).text, "PONG");
}

TEST_F(SingleServer, MayBeDestroyedFromACallback) {
  const RedisServer server;
  EventLoop loop;
  std::optional<Client> client(std::in_place, loop, server.policy());
  int callbacks = 0;
  for (int i = 0; i < 3; ++i)
    client->command("", {"PING"}, kPatient, [&](const Reply&) {
      ++callbacks;
      client.reset();
      loop.after(20ms, [&] { loop.stop(); });
    });
  loop.run();
  EXPECT_EQ(callbacks, 1);
}

TEST(AnotherProtocol, IsNamedAsTheCause) {
  const std::uint16_t port = test::unused_port();
  const FileDescriptor listener(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  Driver driver({.hosts = {{"127.0.0.1", port}}});
  FileDescriptor peer;
  ASSERT_TRUE(driver.run_until([&] {
    peer = FileDescriptor(::accept(listener.get(), nullptr, nullptr));
    return static_cast<bool>(peer);
  }));
  constexpr std::string_view kAnswer = "HTTP/1.1 400 Bad Request\r\n\r\n";
  ASSERT_EQ(::write(peer.get(), kAnswer.data(), kAnswer.size()), kAnswer.size());
  EXPECT_THAT(driver.call({"PING"}).text, HasSubstr("does not speak Redis's protocol"));
}

}  // namespace
}  // namespace headgate::redis
