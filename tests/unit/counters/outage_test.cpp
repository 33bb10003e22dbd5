// What the Redis store does while Redis is down.

#include <gtest/gtest.h>

#include <string>

#include "algorithms/algorithms.hpp"
#include "counters/fallback/over_limit_cache.hpp"
#include "fleet.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

class TwoHosts : public Fleet {
 protected:
  TwoHosts() { tick = {}; }
};

TEST_F(TwoHosts, WhatWasUsedDuringAnOutageIsChargedOnce) {
  using enum Algorithm;
  for (const Algorithm algorithm :
       {kTokenBucket, kLeakyBucket, kFixedWindow, kSlidingWindow, kSlidingLog}) {
    const Limit limit = limit_of(algorithm, 100, 1h);
    ASSERT_EQ(host->admit(10, {on(limit)}), 10);
    begin_outage();
    EXPECT_EQ(host->admit(20, {on(limit)}) + host->admit(5, {on(limit)}), 25);
    end_outage();
    EXPECT_EQ(other->peek(limit).remaining, 65);
  }
}

TEST_F(TwoHosts, UseThatIsReportedDuringAnOutageIsCharged) {
  Limit limit = daily(100);
  limit.on_failure = OnFailure::kDeny;
  begin_outage();
  EXPECT_TRUE(host->run({.charges = {on(limit, 150)}, .reported = true}).admitted);
  end_outage();
  EXPECT_EQ(other->peek(daily(200)).remaining, 50);
}

TEST_F(TwoHosts, ASuspendedHostWritesNothing) {
  const Limit limit = daily(100);
  host->counters().suspend("another fleet");
  const Answer charged = host->charge({on(limit, 10)});
  EXPECT_TRUE(charged.admitted && charged.degraded);
  host->settle(charged, 5);
  int polls = 0;
  ASSERT_TRUE(host->eventually([&] { return ++polls > 50; }));  // past a probe's turn
  EXPECT_EQ(host->counters().health().failure, "another fleet");
  EXPECT_EQ(server->command({"DBSIZE"}).integer, 0);
  host->counters().resume();
  end_outage();
  EXPECT_EQ(other->peek(limit).remaining, 85);
}

TEST_F(TwoHosts, WhatHasBeenEarnedBackIsNoLongerOwed) {
  const Limit window = limit_of(Algorithm::kFixedWindow, 60, 1min);
  const Limit refilling = bucket(60, 2min);
  begin_outage();
  ASSERT_EQ(host->admit(50, {on(window), on(refilling)}), 50);
  now += 1min;
  end_outage();
  EXPECT_EQ(other->peek(window).remaining, 60);
  EXPECT_EQ(other->peek(refilling).remaining, 40);
}

TEST_F(TwoHosts, AFigureThatLacksThisHostsDebtDoesNotReplaceItsOwn) {
  const Limit limit = daily(100);
  begin_outage();
  ASSERT_EQ(host->admit(40, {on(limit)}), 40);
  // Another thread sets out to pay, and its loop never gets to run.
  EventLoop stuck;
  ChargeRequest unanswered{.charges = {on(limit)}};
  const auto worker = host->counters().store_for(stuck);
  worker->charge(unanswered, [](const ChargeResult&) {});

  server->command({"CONFIG", "SET", "maxmemory", "0"});
  ASSERT_FALSE(host->charge({on(limit)}).degraded);
  begin_outage();
  EXPECT_EQ(host->admit(100, {on(limit)}), 60);
}

TEST_F(TwoHosts, APaymentThatGotNoAnswerCountsOnce) {
  policy.timeout = 200ms;
  host.emplace(policy, [this] { return now; });
  const Limit limit = daily(100);
  const auto is_up = [&] { return !host->run({.charges = {on(limit)}, .dry_run = true}).degraded; };
  ASSERT_TRUE(host->eventually(is_up));
  begin_outage();
  ASSERT_EQ(host->admit(40, {on(limit)}), 40);
  server->command({"CONFIG", "SET", "maxmemory", "0"});
  server->pause();
  ASSERT_FALSE(is_up());
  server->resume();
  end_outage();
  EXPECT_EQ(other->peek(limit).remaining, 60);
}

TEST_F(TwoHosts, ASlotThatRedisTookWithoutAnsweringIsFreed) {
  policy.timeout = 200ms;
  host.emplace(policy, [this] { return now += 1us; });
  const Limit slots = limit_of(Algorithm::kConcurrency, 3, 1h);
  const Limit calls = daily(100);
  ASSERT_TRUE(host->eventually([&] { return !host->charge({on(calls, 0)}).degraded; }));
  const Answer earlier = other->charge({on(slots)});
  now += 1s;
  server->pause();
  ASSERT_TRUE(host->charge({on(slots), on(calls)}).degraded);
  server->resume();
  ASSERT_TRUE(other->eventually([&] { return other->peek(calls).remaining == 99; }))
      << "Redis runs it late";
  now += 1s;
  const Answer later = other->charge({on(slots)});
  end_outage();
  EXPECT_EQ(other->peek(slots).remaining, 1);
  for (const Answer& held : {earlier, later}) other->settle(held, -1);
  EXPECT_EQ(other->peek(slots).remaining, 3);
}

TEST_F(TwoHosts, ARepeatAfterAnOutageIsFreeAndGetsTheSameTicket) {
  const Limit limit = daily(100);
  const ChargeRequest request{.charges = {on(limit, 10)}, .idempotency_key = "id"};
  begin_outage();
  const Answer first = host->run(request);
  end_outage();
  for (int attempt = 0; attempt < kMaxRepeats; ++attempt) {
    const Answer repeat = host->run(request);
    EXPECT_TRUE(repeat.repeated);
    EXPECT_EQ(repeat.ticket, first.ticket);
    EXPECT_EQ(other->peek(limit).remaining, 90);
  }
  EXPECT_FALSE(host->run(request).degraded);
  EXPECT_EQ(other->peek(limit).remaining, 80);
}

TEST_F(TwoHosts, SettlementsOfAnOutageArriveOnce) {
  const Limit limit = daily(100);
  const Limit slots = limit_of(Algorithm::kConcurrency, 1, 1h);
  const Answer before = host->charge({on(limit, 10), on(slots)});
  begin_outage();
  const Answer refunded = host->charge({on(limit, 20)});
  const Answer dearer = host->charge({on(limit, 1)});
  EXPECT_TRUE(host->settle(before, -4, "before").degraded);
  host->settle(refunded, -20);
  host->settle(dearer, 2);
  EXPECT_EQ(host->settle(before, -4, "before").outcome, SettlementResult::Outcome::kAlreadySettled);
  end_outage();
  EXPECT_EQ(other->settle(before, -4, "before").outcome,
            SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(other->peek(limit).remaining, 91);
  EXPECT_EQ(other->peek(slots).remaining, 1);
}

TEST_F(TwoHosts, TheBacklogStaysWithinItsMemory) {
  policy.max_memory_bytes = 256'000;
  host.emplace(policy, [this] { return now; });
  const Limit limit = daily(100);
  begin_outage();
  for (int caller = 0; caller < 1000; ++caller)
    ASSERT_TRUE(host->charge({on(limit, 1, std::to_string(caller))}).admitted);
  const CountersHealth health = host->counters().health();
  EXPECT_LE(health.memory_bytes, 256'000);
  EXPECT_GT(health.backlog_dropped, 0);
  EXPECT_EQ(health.backlog + health.backlog_dropped, 1000);
}

TEST_F(TwoHosts, ARefusalIsRepeatedForASecondAtMost) {
  const Limit limit = daily(5);
  ASSERT_EQ(host->admit(6, {on(limit)}), 5);
  other->reset({on(limit)});
  now += kOverLimitCacheTime - 1us;
  EXPECT_EQ(host->admit(1, {on(limit)}), 0);
  now += 1us;
  EXPECT_EQ(host->admit(1, {on(limit)}), 1);
}

}  // namespace
}  // namespace headgate::test
