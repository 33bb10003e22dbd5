// What is particular to Memcached: hosts that compete for an item, differing clocks, and eviction.

#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <latch>
#include <optional>
#include <random>
#include <thread>

#include "counters/memcached/keys.hpp"
#include "fleet.hpp"
#include "support/memcached_server.hpp"
#include "transport/memcached/server_choice.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Memcached : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_MEMCACHED();
    start("");
  }
  void start(const std::string& options) {
    policy = memcached_policy({&server.emplace(options), 1});
    host.emplace(policy, clock());
    other.emplace(policy, clock());
  }

  Clock clock(Micros ahead = {}) {
    return [this, ahead] { return kStart + Micros(++elapsed_us) + ahead; };
  }
  void lose_data() { server->ask("flush_all"); }
  // As a host sees it that knows nothing.
  std::int64_t left(const Limit& limit, const std::string& subject = "key:k") {
    return Host(policy, clock()).peek(limit, subject).remaining;
  }
  bool catches_up(Host& which) {
    return which.eventually([&which] {
      const CountersHealth health = which.counters().health();
      return health.up && health.backlog == 0;
    });
  }

  std::atomic<std::int64_t> elapsed_us = 0;
  std::optional<MemcachedServer> server;
  StorePolicy policy;
  std::optional<Host> host;
  std::optional<Host> other;
};

// Keeps a few requests going on a thread of its own, and counts those admitted.
std::jthread keep_charging(Counters& counters, const ChargeRequest& request, int requests,
                           std::atomic<int>& admitted, std::latch& all_done) {
  return std::jthread([&, requests] {
    constexpr int kInFlight = 3;
    EventLoop loop;
    const auto store = counters.store_for(loop);
    int unsent = requests;
    int unanswered = requests;
    std::function<void()> send = [&] {
      if (unsent-- <= 0) return;
      store->charge(request, [&](const ChargeResult& result) {
        EXPECT_FALSE(result.degraded);
        admitted += result.admitted;
        if (--unanswered == 0) all_done.count_down();
        loop.post(send);
      });
    };
    for (int lane = 0; lane < kInFlight; ++lane) loop.post(send);
    // It may be serving the item for the other threads of its host.
    loop.every(2ms, [&] {
      if (all_done.try_wait()) loop.stop();
    });
    loop.run();
  });
}

TEST_F(Memcached, AHotKeyIsExactAcrossHostsAndThreads) {
  constexpr int kHosts = 3;
  constexpr int kThreads = 2;
  for (const Algorithm algorithm : kQuotaAlgorithms) {
    const Limit narrow = limit_of(algorithm, 500, 24h);
    const Limit wide = limit_of(algorithm, 2000, 48h);
    const ChargeRequest request{.charges = {on(wide), on(narrow)}};
    std::atomic<int> admitted = 0;
    std::latch all_done(kHosts * kThreads);
    std::array<std::optional<Counters>, kHosts> hosts;
    std::vector<std::jthread> threads;
    for (auto& counters : hosts) {
      counters.emplace(policy, nullptr, clock(), TimeSource::kClockForTests);
      for (int thread = 0; thread < kThreads; ++thread)
        threads.push_back(keep_charging(*counters, request, 150, admitted, all_done));
    }
    threads.clear();
    EXPECT_EQ(admitted, 500);
    EXPECT_EQ(left(wide), 1500);
  }
}

TEST_F(Memcached, ChargesThatWaitTogetherTakeOneWrite) {
  const Limit limit = daily(1000);
  host->charge({on(limit)});
  EXPECT_EQ(host->admit(300, {on(limit)}), 300);
  EXPECT_EQ(server->stat("cas_hits"), 1);
}

TEST_F(Memcached, ALeaseThatNobodyUsesHoldsNobodyUp) {
  const Limit limit = daily(10);
  const std::string key = policy.prefix + ":1:s:key:k";
  host->charge({on(limit)});
  ASSERT_THAT(server->ask("md " + key + " I\r\nmg " + key), HasSubstr(" W"));
  const Answer answer = host->charge({on(limit)});
  EXPECT_FALSE(answer.degraded);
  EXPECT_EQ(answer.charges[0].remaining, 8);
  EXPECT_EQ(server->ask("mg " + key), "HD\r\n");
}

TEST_F(Memcached, AQuotaOfOverThirtyDaysIsNotTakenForExpired) {
  const Limit year = limit_of(Algorithm::kSlidingLog, 10, 366 * 24h);
  host->charge({on(year, 3)});
  EXPECT_EQ(left(year), 7);
}

TEST_F(Memcached, SubjectsOfAnyLengthAndAForeignValueDoNoHarm) {
  const Limit limit = daily(1);
  policy.prefix.resize(64, 'p');
  host.emplace(policy, clock());
  server->ask("ms " + policy.prefix + ":1:s:key:k 5\r\nhello");
  for (const std::string& subject :
       {std::string("key:k"), std::string("a\r\nflush_all"), std::string(120, 'x'),
        std::string(900, 'x') + '1', std::string(900, 'x') + '2'}) {
    const Answer answer = host->run({.charges = {on(limit, 1, subject)}, .idempotency_key = "r"});
    EXPECT_TRUE(answer.admitted && !answer.degraded);
    EXPECT_EQ(left(limit, subject), 0);
  }
}

TEST_F(Memcached, RepeatsAndSettlementsAreKnownOnAnotherHostAfterLaterWrites) {
  const Limit limit = daily(1000);
  const ChargeRequest request{.charges = {on(limit, 10)}, .idempotency_key = "first"};
  const Answer first = host->run(request);
  for (int number = 0; number < 50; ++number)
    host->run({.charges = {on(limit)}, .idempotency_key = std::to_string(number)});
  EXPECT_LT(server->ask("mg " + policy.prefix + ":1:s:key:k v").size(), 200);
  EXPECT_EQ(other->run(request).ticket, first.ticket);
  EXPECT_EQ(host->settle(first, -4, "t").outcome, SettlementResult::Outcome::kApplied);
  EXPECT_EQ(other->settle(first, -4, "t").outcome, SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(left(limit), 944);
}

TEST_F(Memcached, HostsWhoseClocksDifferEarnNothingByTakingTurns) {
  const Limit second = bucket(5, 1s);
  other.emplace(policy, clock(-3s));
  int admitted = 0;
  for (int turn = 0; turn < 20; ++turn)
    admitted += host->admit(1, {on(second)}) + other->admit(1, {on(second)});
  EXPECT_EQ(admitted, 5);
}

TEST_F(Memcached, ASlowHostDoesNotWriteTheLastWindowIntoTheNext) {
  const Limit day = daily(100);
  for (const Micros behind : {Micros(2s), Micros(30s)}) {
    const std::string subject = std::to_string(behind.count());
    other.emplace(policy, clock(-behind));
    other->charge({on(day, 90, subject)});
    host->charge({on(day, 1, subject)});
    other->charge({on(day, 1, subject)});
    EXPECT_EQ(left(day, subject), 98);
  }
}

TEST_F(Memcached, AHostWithAWrongClockGoesByTheServers) {
  const Limit limit = bucket(10, 24h);
  Host right(policy, system_now, nullptr, TimeSource::kRedis);
  Host wrong(policy, [] { return system_now() + 400 * 24h; }, nullptr, TimeSource::kRedis);
  EXPECT_EQ(right.admit(6, {on(limit)}), 6);
  EXPECT_EQ(wrong.admit(6, {on(limit)}), 4);
}

TEST_F(Memcached, UseSinceALossComesOnTopAndNoFigureCountsTwice) {
  std::mt19937 chance(1);
  Host third(policy, clock());
  const std::array hosts{&*host, &*other, &third};
  for (const Algorithm algorithm : kQuotaAlgorithms) {
    const Limit limit = limit_of(algorithm, 1000, 30 * 24h);
    const std::string subject = std::to_string(limit.counter_id);
    std::int64_t used = 0;
    for (int round = 0; round < 30; ++round) {
      if (chance() % 2 == 0) lose_data();
      for (auto charges = chance() % 5; charges > 0; --charges, ++used)
        hosts.at(chance() % 3)->charge({on(limit, 1, subject)});
      for (int look = 0; look < 4; ++look) hosts.at(look % 3)->peek(limit, subject);
      ASSERT_EQ(left(limit, subject), 1000 - used) << subject << " round " << round;
    }
    host->charge({on(limit, 10, subject)});
    other->charge({on(limit, 5, subject)});
    lose_data();
    Host(policy, clock()).charge({on(limit, 3, subject)});
    for (int look = 0; look < 4; ++look) hosts.at(look % 2)->peek(limit, subject);
    EXPECT_EQ(left(limit, subject), 1000 - used - 18);
  }
}

TEST_F(Memcached, AResetOrRefundOutlastsAnotherHostsSnapshot) {
  for (const bool lost : {false, true}) {
    for (const Algorithm algorithm : kQuotaAlgorithms) {
      const Limit limit = limit_of(algorithm, 100, lost ? 24h : 48h);
      host->charge({on(limit, 10, "reset")});
      other->reset({on(limit, 0, "reset")});
      other->settle(host->charge({on(limit, 10, "refunded")}), -10);
      if (lost) lose_data();
      for (const char* subject : {"reset", "refunded"}) {
        for (Host* each : {&*host, &*other, &*host}) each->peek(limit, subject);
        EXPECT_EQ(left(limit, subject), 100) << subject;
      }
    }
  }
}

TEST_F(Memcached, AnEvictedQuotaComesBack) {
  start("-m 2 -I 512k -o slab_chunk_max=262144,no_lru_maintainer");
  const Limit day = daily(100);
  host->charge({on(day, 98)});
  const std::string key = policy.prefix + ":1:s:key:k";
  for (int round = 0; round < 100 && server->ask("me " + key) != "EN\r\n"; ++round) {
    std::string filler;
    for (int item = 0; item < 2000; ++item) {
      filler += "ms " + policy.prefix + ":1:s:" + std::to_string(100'000 + round * 2000 + item) +
                " 50 q\r\n" + std::string(50, 'x') + "\r\n";
    }
    server->ask(filler + "mn");
  }
  ASSERT_GT(server->stat("evictions"), 0);
  EXPECT_EQ(host->admit(10, {on(day)}), 2);
  EXPECT_EQ(host->counters().health().written_back, 1);
}

TEST_F(Memcached, ARestartLosesNeitherTheQuotaNorTheUseOfTheOutage) {
  const Limit day = daily(100);
  const Answer charged = host->charge({on(day, 30)});
  server->kill();
  ASSERT_TRUE(host->eventually([this] { return !host->counters().health().up; }));
  EXPECT_TRUE(host->charge({on(day, 20)}).degraded);
  EXPECT_TRUE(host->settle(charged, -5).degraded);
  server->restart();
  ASSERT_TRUE(catches_up(*host));
  EXPECT_EQ(left(day), 55);
}

TEST_F(Memcached, ASilentServerIsWaitedForOnceAndItsBacklogCountsOnce) {
  const Limit day = daily(100);
  policy.timeout = 500ms;
  host.emplace(policy, clock());
  ASSERT_TRUE(host->eventually([&] { return !host->charge({on(day, 0)}).degraded; }));
  server->pause();
  for (int request = 0; request < 70; ++request) ASSERT_TRUE(host->charge({on(day)}).degraded);
  EXPECT_THAT(host->counters().health().failure, HasSubstr("Memcached at 127.0.0.1"));
  server->resume();
  ASSERT_TRUE(catches_up(*host));
  policy.timeout = 20s;
  EXPECT_EQ(left(day), 30);
}

TEST_F(Memcached, ARepeatOnTwoSubjectsIsFreeAfterAnOutage) {
  const Limit limit = daily(100);
  const ChargeRequest request{.charges = {on(limit, 10), on(limit, 10, "tenant:t")},
                              .idempotency_key = "id"};
  server->kill();
  ASSERT_TRUE(host->eventually([this] { return !host->counters().health().up; }));
  const Answer first = host->run(request);
  ASSERT_TRUE(first.degraded);
  server->restart();
  ASSERT_TRUE(catches_up(*host));
  const Answer repeat = host->run(request);
  EXPECT_TRUE(repeat.repeated);
  EXPECT_EQ(repeat.ticket, first.ticket);
  EXPECT_EQ(left(limit), 90);
  EXPECT_EQ(left(limit, "tenant:t"), 90);
}

TEST_F(Memcached, AServerThatIsDownAffectsOnlyItsOwnSubjects) {
  std::array<MemcachedServer, 2> servers;
  host.emplace(memcached_policy(servers), clock());
  servers[1].kill();
  const Limit day = daily(100);
  int degraded = 0;
  for (int subject = 0; subject < 200; ++subject)
    degraded += host->charge({on(day, 1, std::to_string(subject))}).degraded;
  EXPECT_NEAR(degraded, 100, 45);
}

TEST_F(Memcached, AServerThatCannotKeepCountsExactIsRefused) {
  start("-C");
  EXPECT_TRUE(host->charge({on(daily(1))}).degraded);
  EXPECT_THAT(host->counters().health().failure, HasSubstr("start it without -C"));
}

TEST_F(Memcached, QuotasGoThroughABackup) {
  const Limit day = daily(100);
  host->charge({on(day, 30)});
  const std::string long_name = "user:" + std::string(200, 'x');
  for (const std::string subject : {"key:k", "user:a%41&b", "user:a b", long_name.c_str()})
    other->charge({on(day, 10, subject)});
  const std::string backup = host->counters().export_quotas();
  policy.prefix += "-restored";
  Host restored(policy, clock());
  for (int times = 0; times < 2; ++times) restored.counters().import_quotas(backup);
  EXPECT_EQ(left(day), 60);
  for (const std::string subject : {"user:a%41&b", "user:a b", long_name.c_str()})
    EXPECT_EQ(left(day, subject), 90) << "only the other host has seen " << subject;
  server->kill();
  EXPECT_THROW(restored.counters().import_quotas(backup), std::runtime_error);
}

TEST_F(Memcached, AScanMendsTheIndexAndDropsWhatHasEnded) {
  const auto page_of = [this](const std::string& subject) {
    return memcached::Keys(policy.prefix).index_page(memcached::Keys::index_page_of(subject));
  };
  const auto is_listed = [&](const std::string& subject) {
    return server->ask("mg " + page_of(subject) + " v").find(subject) != std::string::npos;
  };
  const auto scan = [this] { return host->counters().copy_fleets_quotas([] { return true; }); };
  host->charge({on(daily(100), 30, "key:day")});
  other->charge({on(bucket(100, 1h), 30, "key:hour"), on(bucket(100, 1min), 30, "key:minute")});
  EXPECT_TRUE(is_listed("key:hour"));
  EXPECT_FALSE(is_listed("key:minute"));

  server->ask("md " + page_of("key:day"));
  ASSERT_FALSE(is_listed("key:day"));
  elapsed_us += Micros(2h).count();
  ASSERT_TRUE(scan());
  EXPECT_TRUE(is_listed("key:day"));
  EXPECT_FALSE(is_listed("key:hour"));

  other->charge({on(bucket(100, 1h), 30, "key:hour")});
  EXPECT_TRUE(is_listed("key:hour"));
}

TEST(ServerChoice, IsEvenIgnoresTheOrderAndMovesOnlyANewServersShare) {
  const std::vector<HostPort> three{{"a", 1}, {"b", 1}, {"a", 2}};
  const std::vector<HostPort> four{{"a", 2}, {"c", 1}, {"b", 1}, {"a", 1}};
  std::array<int, 4> shares{};
  for (int number = 0; number < 4000; ++number) {
    const std::string key = "key:" + std::to_string(number);
    const std::size_t after = memcached::ServerChoice(four).server_of(key);
    ++shares.at(after);
    if (after == 1) continue;
    ASSERT_EQ(four[after], three[memcached::ServerChoice(three).server_of(key)]);
  }
  for (const int share : shares) EXPECT_NEAR(share, 1000, 100);
}

}  // namespace
}  // namespace headgate::test
