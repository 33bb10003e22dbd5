// One suite for every store, on a controlled clock.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "algorithms/algorithms.hpp"
#include "host.hpp"
#include "shared_servers.hpp"
#include "support/memcached_server.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using Outcome = SettlementResult::Outcome;
using enum Algorithm;

constexpr std::array kRateAlgorithms{kTokenBucket, kLeakyBucket, kFixedWindow, kSlidingWindow,
                                     kSlidingLog};

class EveryStore : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    StorePolicy policy;
    if (GetParam() == "Memcached") {
      SKIP_WITHOUT_MEMCACHED();
      static const std::array<MemcachedServer, 2> servers;
      policy = memcached_policy(servers);
    } else if (GetParam() != "Memory") {
      SKIP_WITHOUT_REDIS();
      policy = policy_for(GetParam() == "Redis" ? shared_redis() : shared_cluster());
    }
    host.emplace(policy, [this] { return now; });
  }

  AnsweredCharge charge(const Limit& limit, std::int64_t amount = 1) {
    const Answer answer = host->charge({on(limit, amount)});
    EXPECT_FALSE(answer.degraded);
    EXPECT_EQ(answer.admitted, answer.charges.front().fits);
    return answer.charges.front();
  }
  std::int64_t remaining(const Limit& limit) { return host->peek(limit).remaining; }

  Instant now = kStart;
  std::optional<Host> host;
};

INSTANTIATE_TEST_SUITE_P(, EveryStore, testing::Values("Memory", "Redis", "Cluster", "Memcached"),
                         [](const auto& test) { return test.param; });

TEST_P(EveryStore, ARefusedRequestIsChargedToNoLimit) {
  const Limit minute = bucket(2, 1min);
  const Limit day = daily(100);
  EXPECT_EQ(host->admit(50, {on(minute), on(day)}), 2);
  EXPECT_EQ(remaining(day), 98);
}

TEST_P(EveryStore, LimitsOnTwoSubjectsBothHold) {
  const Limit per_key = daily(5);
  const Limit per_tenant = bucket(8, 1h);
  const auto admit_singly = [&](const std::string& key) {
    int admitted = 0;
    for (int request = 0; request < 10; ++request)
      admitted += host->admit(1, {on(per_key, 1, key), on(per_tenant, 1, "tenant:t")});
    return admitted;
  };
  EXPECT_EQ(admit_singly("key:a"), 5);
  EXPECT_EQ(admit_singly("key:b"), 3);
  const Answer refused = host->charge({on(per_key, 1, "key:b"), on(per_tenant, 1, "tenant:t")});
  EXPECT_EQ(refused.charges[0].remaining, 2);
  EXPECT_EQ(refused.charges[0].receipt, 0);
  EXPECT_EQ(host->peek(per_key, "key:b").remaining, 2);
}

TEST_P(EveryStore, ACostBeyondTheBurstIsNeverSatisfiable) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 10, 1min);
    EXPECT_TRUE(charge(limit, 8).fits);
    const AnsweredCharge waits = charge(limit, 5);
    EXPECT_TRUE(!waits.fits && waits.satisfiable);
    EXPECT_EQ(charge(limit, 1).remaining, 1);
    const AnsweredCharge never = charge(limit, 1'000'000);
    EXPECT_TRUE(!never.fits && !never.satisfiable);
  }
}

TEST_P(EveryStore, ARateOfZeroRefusesEverything) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    EXPECT_FALSE(charge(limit_of(algorithm, 0, 1s, 5)).satisfiable);
    EXPECT_FALSE(charge(limit_of(algorithm, 0, 1s), 0).fits);
  }
}

TEST_P(EveryStore, UseCarriesOverAChangeOfRate) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    EXPECT_EQ(host->admit(50, {on(limit_of(algorithm, 10, 1h))}), 10);
    EXPECT_EQ(host->admit(50, {on(limit_of(algorithm, 20, 1h))}), 10);
    const Limit lowest = limit_of(algorithm, 5, 1h);
    const AnsweredCharge refused = charge(lowest);
    EXPECT_FALSE(refused.fits);
    EXPECT_EQ(refused.remaining, 0);
  }
  EXPECT_EQ(charge(bucket(5, 1h)).retry_after, 1h) << "when the old rate has earned it all back";
}

TEST_P(EveryStore, ASmallerLimitForgetsNoUse) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit large = limit_of(algorithm, 600, 1min);
    const Limit small = limit_of(algorithm, 60, 1min);
    ASSERT_TRUE(charge(large, 600).fits);
    now += 1s;
    EXPECT_FALSE(charge(small).fits);
    host->run({.charges = {on(small)}, .reported = true});
    EXPECT_EQ(host->admit(600, {on(large)}), 0);
    EXPECT_LE(charge(small).retry_after, 2min) << "nor does it lock anybody out for long";
  }
}

TEST_P(EveryStore, ADelayThatIsTooLongRefuses) {
  const Limit limit = limit_of(kLeakyBucket, 60, 1min);
  const auto ask = [&](std::int64_t amount) {
    return ChargeRequest{.charges = {on(limit, amount)}, .max_delay = 2500ms};
  };
  const auto answers = host->run_together(std::vector(30, ask(1)));
  EXPECT_EQ(std::ranges::count_if(answers, &Answer::admitted), 3);
  EXPECT_EQ(answers[2].charges[0].delay, 2s);
  EXPECT_EQ(answers[3].charges[0].retry_after, 500ms);
  now += 500ms - 1us;
  EXPECT_FALSE(host->run(ask(1)).admitted);
  now += 1us;
  EXPECT_EQ(host->run(ask(40)).charges[0].delay, 2500ms);
  EXPECT_FALSE(host->run(ask(1)).admitted);
  EXPECT_TRUE(charge(limit).fits) << "a caller that can wait is admitted";
}

TEST_P(EveryStore, ReportedUseIsAlwaysCharged) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 1000, 1h);
    const ChargeRequest report{.charges = {on(limit, 600), on(limit, 600, "tenant:t")},
                               .reported = true};
    for (int times = 0; times < 3; ++times) {
      EXPECT_EQ(charge(limit, 0).fits, times < 2);
      EXPECT_TRUE(host->run(report).admitted);
    }
    EXPECT_EQ(host->peek(limit_of(algorithm, 2000, 1h)).remaining, 200);
    EXPECT_TRUE(
        host->run({.charges = {on(limit_of(algorithm, 0, 1s))}, .reported = true}).admitted);
  }
}

TEST_P(EveryStore, ABucketRefundsNothingThatItHasEarnedBack) {
  const Limit limit = bucket(5, 1h);
  const Answer charged = host->charge({on(limit, 5)});
  now += 48min;
  ASSERT_TRUE(charge(limit, 4).fits);
  host->settle(charged, -5);
  EXPECT_EQ(remaining(limit), 1);
}

TEST_P(EveryStore, RetryAfterIsExactToTheMicrosecond) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 7, 1500ms);
    now += 123'457us;
    ASSERT_TRUE(charge(limit, 6).fits);
    now += charge(limit, 3).retry_after - 1us;
    EXPECT_FALSE(charge(limit, 3).fits);
    now += 1us;
    EXPECT_TRUE(charge(limit, 3).fits);
  }
}

TEST_P(EveryStore, OneInASecondAndAHalfWaitsTwoSeconds) {
  const Limit limit = bucket(1, 1500ms);
  const auto answers = host->run_together({{.charges = {on(limit)}}, {.charges = {on(limit)}}});
  EXPECT_TRUE(answers[0].admitted);
  EXPECT_EQ(ceil_seconds(answers[1].charges[0].retry_after), 2);
  now += 2s;
  EXPECT_TRUE(charge(limit).fits);
}

TEST_P(EveryStore, NoPeriodDrifts) {
  const std::pair<std::int64_t, Micros> rates[] = {
      {7001, 1s}, {3, 1s}, {7, 366 * 24h}, {999'999'999'989, 366 * 24h}, {3'000'001, 1s}};
  int subject = 0;
  for (const auto& [count, period] : rates) {
    const Limit limit = bucket(count, period);
    const std::string name = "key:" + std::to_string(++subject);
    const Instant start = now;
    ASSERT_TRUE(host->charge({on(limit, count, name)}).admitted);
    std::int64_t earned = 0;
    for (int step = 1; step <= 3 * 17; ++step) {
      now = start + period * step / 17;
      const std::int64_t room = host->peek(limit, name).remaining;
      if (host->charge({on(limit, room, name)}).admitted) earned += room;
    }
    EXPECT_EQ(earned, 3 * count);
  }
}

TEST_P(EveryStore, ALeakyBucketSpacesRequestsOut) {
  const Limit limit = limit_of(kLeakyBucket, 10, 1s, 3);
  EXPECT_EQ(charge(limit).delay, 0ms);
  EXPECT_EQ(charge(limit).delay, 100ms);
  now += 30ms;
  EXPECT_EQ(charge(limit).delay, 170ms);
  EXPECT_EQ(charge(limit).retry_after, 70ms);
}

TEST_P(EveryStore, QuotasFollowTheUtcCalendar) {
  using namespace std::chrono;
  const Limit day = daily(1);
  now += 23h;
  EXPECT_EQ(charge(day).reset_after, 1h);

  const Limit month = monthly(1);
  for (auto first = year(2096) / January / 1; first.year() <= year(2101); first += months(1)) {
    const Instant next = sys_days(first + months(1));
    now = sys_days(first);
    ASSERT_EQ(charge(month).reset_after, next - now);
    now = next - 1us;
    ASSERT_EQ(host->peek(month).retry_after, 1us);
  }
}

TEST_P(EveryStore, ASlidingWindowWeighsTheWindowBefore) {
  const Limit limit = limit_of(kSlidingWindow, 100, 1min);
  now += 59s;
  ASSERT_TRUE(charge(limit, 100).fits);
  now += 1s;
  EXPECT_EQ(remaining(limit), 0);
  now += 15s;
  EXPECT_EQ(remaining(limit), 25);
  EXPECT_EQ(host->peek(limit).reset_after, 45s);
}

TEST_P(EveryStore, ASlidingLogForgetsEachEntryOnTime) {
  const Limit limit = limit_of(kSlidingLog, 5, 15min);
  charge(limit, 2);
  now += 5min;
  charge(limit, 3);
  EXPECT_EQ(charge(limit, 2).retry_after, 10min);
  EXPECT_EQ(charge(limit, 3).retry_after, 15min);
  now += 10min;
  EXPECT_EQ(remaining(limit), 2);
}

TEST_P(EveryStore, ALongLogRoundsLateByAThousandthOfItsPeriodAtMost) {
  const Limit limit = limit_of(kSlidingLog, 1'000'000, 1h);
  std::set<std::int64_t> ends;
  for (int entry = 0; entry < kExactLeases + 100; ++entry) {
    now += 100ms;
    const AnsweredCharge taken = charge(limit);
    ASSERT_GE(taken.reset_after, 1h);
    ASSERT_LE(taken.reset_after, entry < kExactLeases ? 1h : 1h + 3600ms);
    ends.insert(taken.receipt);
  }
  EXPECT_LE(ends.size(), kExactLeases + 4);
  EXPECT_EQ(remaining(limit), 1'000'000 - kExactLeases - 100);
}

TEST_P(EveryStore, ASlotIsFreedBySettlingOrByItsTimeout) {
  const Limit slots = limit_of(kConcurrency, 2, 30s);
  const Answer first = host->charge({on(slots, 50)});
  now += 10s;
  const Answer second = host->charge({on(slots)});
  EXPECT_EQ(charge(slots).retry_after, 20s);
  host->settle(second, 0);
  EXPECT_TRUE(charge(slots).fits);
  now += 20s;
  EXPECT_TRUE(charge(slots).fits);
  host->settle(first, 0);
  EXPECT_FALSE(charge(slots).fits) << "a slot that timed out frees no other";
}

TEST_P(EveryStore, ARefundAppliesAtOnceAndOnlyOnce) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 10, 1h);
    const std::string ticket = "t" + std::to_string(limit.counter_id);
    const Answer charged = host->charge({on(limit, 4)});
    charge(limit, 6);
    ASSERT_FALSE(charge(limit).fits);
    EXPECT_EQ(host->settle(charged, -4, ticket).outcome, Outcome::kApplied);
    EXPECT_EQ(host->settle(charged, -4, ticket).outcome, Outcome::kAlreadySettled);
    EXPECT_EQ(host->admit(10, {on(limit)}), 4);
  }
}

TEST_P(EveryStore, ATicketCountsOnceWhateverItAdjusts) {
  const Limit limit = daily(10);
  const Answer charged = host->charge({on(limit, 1, "key:a"), on(limit, 1, "tenant:b")});
  EXPECT_EQ(host->settle({{.at = charged.at}}, 0, "ticket").outcome, Outcome::kApplied);
  EXPECT_EQ(host->settle(charged, 5, "ticket").outcome, Outcome::kAlreadySettled);
  EXPECT_EQ(host->settle(charged, 2).outcome, Outcome::kApplied);
  EXPECT_EQ(host->peek(limit, "key:a").remaining, 7);
  EXPECT_EQ(host->peek(limit, "tenant:b").remaining, 7);
}

TEST_P(EveryStore, ARefundReachesOnlyTheWindowThatWasCharged) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 10, 1min);
    const Answer charged = host->charge({on(limit, 4)});
    now += 2min;
    charge(limit, 10);
    host->settle(charged, -4);
    EXPECT_EQ(remaining(limit), 0);
  }
}

TEST_P(EveryStore, AnOverdraftIsWorkedOffEvenAfterADowngrade) {
  const Limit limit = bucket(100, 100s);
  host->settle(host->charge({on(limit, 10)}), 140);
  const AnsweredCharge refused = charge(limit, 0);
  EXPECT_EQ(refused.remaining, 0);
  EXPECT_EQ(refused.retry_after, 51s);
  EXPECT_EQ(charge(bucket(100, 100s, 5)).retry_after, 146s);
}

TEST_P(EveryStore, HugeOverdraftsSaturate) {
  const Limit limit = bucket(1, 366 * 24h);
  const Answer charged = host->charge({on(limit)});
  for (int times = 0; times < 3; ++times) host->settle(charged, kMaxUsed);
  EXPECT_EQ(charge(limit).retry_after, kLongestWait);
}

TEST_P(EveryStore, AShadowLimitCountsAndNeverRefuses) {
  Limit shadow = bucket(3, 1h);
  shadow.shadow = true;
  const Limit enforced = daily(5);
  const auto answers =
      host->run_together(std::vector<ChargeRequest>(6, {.charges = {on(shadow), on(enforced)}}));
  for (std::size_t request = 0; request < answers.size(); ++request) {
    EXPECT_EQ(answers[request].admitted, request < 5);
    EXPECT_EQ(answers[request].charges[0].fits, request < 3);
  }
  EXPECT_EQ(host->peek(shadow).reset_after, 1h);
}

TEST_P(EveryStore, ADryRunShowsTheChargeAndTakesNothing) {
  const Limit limit = daily(10);
  const Answer dry =
      host->run({.charges = {on(limit, 3)}, .dry_run = true, .idempotency_key = "r"});
  EXPECT_TRUE(dry.admitted);
  EXPECT_EQ(dry.charges[0].remaining, 7);
  EXPECT_EQ(remaining(limit), 10);
  EXPECT_FALSE(host->run({.charges = {on(limit)}, .idempotency_key = "r"}).repeated);
}

TEST_P(EveryStore, ARepeatIsChargedOnceEvenAtTheLimit) {
  const Limit limit = daily(1);
  const ChargeRequest request{.charges = {on(limit)}, .idempotency_key = "id"};
  const auto together = host->run_together({request, request});
  EXPECT_TRUE(together[0].admitted && !together[0].repeated);
  EXPECT_TRUE(together[1].admitted && together[1].repeated);
  EXPECT_EQ(together[1].ticket, together[0].ticket);
  EXPECT_FALSE(charge(limit).fits);
  EXPECT_TRUE(host->run(request).admitted);
  now += kRepeatWindow;
  EXPECT_FALSE(host->run(request).admitted);
  EXPECT_FALSE(host->run(request).admitted) << "a refusal is not remembered as a repeat";
}

TEST_P(EveryStore, OnlyAFewRepeatsAreFree) {
  const Limit limit = daily(100);
  const ChargeRequest request{.charges = {on(limit), on(limit, 1, "tenant:t")},
                              .idempotency_key = "id"};
  for (int attempt = 0; attempt < 20; ++attempt)
    EXPECT_EQ(host->run(request).repeated, attempt >= 1 && attempt <= 3) << attempt;
  EXPECT_EQ(remaining(limit), 83);
}

TEST_P(EveryStore, ARepeatOnAnotherThreadGetsTheSameTicketAndReceipts) {
  std::vector<Limit> limits;
  limits.reserve(std::size(kRateAlgorithms) + 1);
  for (const Algorithm algorithm : kRateAlgorithms) limits.push_back(limit_of(algorithm, 9, 1h));
  limits.push_back(limit_of(kConcurrency, 1, 1min));
  ChargeRequest request{.idempotency_key = "id"};
  for (const Limit& limit : limits)
    request.charges.push_back(on(limit, 2, "key:" + std::to_string(limit.counter_id % 2)));
  request.charges[1].amount = 0;
  const Answer first = host->run(request);
  now += 3s;
  host->change_thread();
  const Answer repeat = host->run(request);
  ASSERT_TRUE(repeat.repeated);
  EXPECT_EQ(repeat.ticket, first.ticket);
  EXPECT_EQ(repeat.charged_at, first.at);
  for (std::size_t index = 0; index < limits.size(); ++index)
    EXPECT_EQ(repeat.charges[index].receipt, first.charges[index].receipt) << index;
  request.idempotency_key = "another";
  EXPECT_NE(host->run(request).ticket, first.ticket);
}

TEST_P(EveryStore, ATicketGivesNothingBackAfterAReset) {
  for (const Algorithm algorithm :
       {kTokenBucket, kLeakyBucket, kFixedWindow, kSlidingWindow, kSlidingLog, kConcurrency}) {
    for (const Micros period : {Micros(1min), Micros(1h)}) {
      const Limit limit = limit_of(algorithm, 5, period);
      const Answer before = host->charge({on(limit)});
      host->reset({on(limit)});
      ASSERT_EQ(host->admit(4, {on(limit)}), 4);
      now += 1us;
      const Answer after = host->charge({on(limit)});
      host->settle(before, -1);
      EXPECT_EQ(remaining(limit), 0);
      host->settle(after, -1);
      EXPECT_EQ(remaining(limit), 1);
    }
  }
}

TEST_P(EveryStore, ARetryOfARefusedRequestIsChargedInFull) {
  const Limit per_key = daily(5);
  const Limit slots = limit_of(kConcurrency, 1, 1s);
  host->charge({on(slots, 1, "total")});
  const ChargeRequest request{.charges = {on(per_key), on(slots, 1, "total")},
                              .idempotency_key = "id"};
  ASSERT_FALSE(host->run(request).admitted);
  now += 1s;
  ASSERT_TRUE(host->run(request).admitted);
  EXPECT_EQ(remaining(per_key), 4);
}

TEST_P(EveryStore, ResetEmptiesOnlyTheNamedCounters) {
  const Limit hour = bucket(1, 1h);
  const Limit day = daily(5);
  EXPECT_EQ(host->admit(2, {on(hour), on(day)}), 1);
  EXPECT_TRUE(host->reset({on(hour), on(hour, 1, "key:other")}));
  EXPECT_TRUE(charge(hour).fits);
  EXPECT_EQ(remaining(day), 4);
}

TEST_P(EveryStore, SubjectsThatLookAlikeStaySeparate) {
  const Limit limit = daily(1);
  const std::vector<std::string> subjects{"user:{x}", "user:%7Bx%7D", "user:x",    "user:x}",
                                          "user:X",   "user:x ",      "user:\xff", {"user:x\0", 7},
                                          "registry", "user:x}:r:id", ""};
  for (const std::string& subject : subjects)
    EXPECT_EQ(host->admit(2, {on(limit, 1, subject)}), 1) << subject;
}

TEST_P(EveryStore, AMixedBatchIsExactForEverySubject) {
  const Limit limit = bucket(7, 1h);
  std::vector<ChargeRequest> requests(600);
  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].charges = {on(limit, index % 3 == 0 ? 2 : 1, std::to_string(index % 20))};
  std::map<std::string, std::int64_t> taken;
  for (const Answer& answer : host->run_together(requests)) {
    ASSERT_FALSE(answer.degraded);
    if (answer.admitted) taken[answer.charges[0].subject] += answer.charges[0].amount;
  }
  EXPECT_EQ(taken.size(), 20);
  for (const auto& [subject, amount] : taken) EXPECT_EQ(amount, 7) << subject;
}

TEST_P(EveryStore, AClockThatStepsBackEarnsNothingTwice) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 10, 1min);
    now = kStart + 1s;
    charge(limit, 10);
    const Micros wait = charge(limit).retry_after;
    now -= 5s;
    EXPECT_EQ(charge(limit).retry_after, wait + 5s);
    now += 5s;
    EXPECT_EQ(remaining(limit), 0);
  }
}

TEST_P(EveryStore, AClockThatWasYearsAheadLocksNobodyOut) {
  for (const Algorithm algorithm : kRateAlgorithms) {
    const Limit limit = limit_of(algorithm, 10, 1min);
    now = kStart + 3 * 365 * 24h + 7s;
    charge(limit, 10);
    now = kStart;
    const AnsweredCharge refused = charge(limit);
    EXPECT_FALSE(refused.fits);
    EXPECT_LT(refused.retry_after, 2min);
    now += refused.retry_after;
    EXPECT_TRUE(charge(limit).fits);
  }
}

}  // namespace
}  // namespace headgate::test
