// Quotas outlast a Redis that loses them, and a restart of the daemon while it is away.

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <string>
#include <vector>

#include "fleet.hpp"
#include "shared_servers.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

using LostData = Fleet;

TEST_F(LostData, EveryKnownQuotaIsWrittenBackUnasked) {
  const Limit day = daily(100);
  std::vector<ChargeRequest> requests(1500);
  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].charges = {on(day, 15, "key:" + std::to_string(index))};
  host->run_together(requests);
  lose_data();
  ASSERT_TRUE(host->eventually([this] { return host->counters().health().written_back == 1500; }));
  for (const char* subject : {"key:0", "key:777", "key:1499"})
    EXPECT_EQ(left_in_redis(day, subject), 85);
}

TEST_F(LostData, TheRequestThatFindsTheLossIsJudgedByTheQuota) {
  for (const Algorithm algorithm : kQuotaAlgorithms) {
    const Limit limit = limit_of(algorithm, 100, 24h);
    ASSERT_EQ(host->admit(98, {on(limit)}), 98);
    lose_data();
    EXPECT_EQ(host->admit(100, {on(limit)}), 2);
  }
}

TEST_F(LostData, UseSinceTheLossComesOnTopAndNoFigureCountsTwice) {
  for (const bool latest_first : {false, true}) {
    for (const Algorithm algorithm : kQuotaAlgorithms) {
      const Limit limit = limit_of(algorithm, 100, latest_first ? 24h : 48h);
      const std::string subject = std::to_string(limit.counter_id);
      host->charge({on(limit, 10, subject)});
      other->charge({on(limit, 5, subject)});
      lose_data();
      Host(policy, clock()).charge({on(limit, 3, subject)});
      for (int times = 0; times < 2; ++times) {
        (latest_first ? other : host)->peek(limit, subject);
        (latest_first ? host : other)->peek(limit, subject);
      }
      EXPECT_EQ(left_in_redis(limit, subject), 82) << subject;
    }
  }
}

TEST_F(LostData, WhatAnotherHostResetOrRefundedStaysSo) {
  for (const bool lost : {false, true}) {
    for (const Algorithm algorithm : kQuotaAlgorithms) {
      const Limit limit = limit_of(algorithm, 100, lost ? 24h : 48h);
      const std::string reset = "reset" + std::to_string(limit.counter_id);
      const std::string refunded = "refunded" + std::to_string(limit.counter_id);
      host->charge({on(limit, 10, reset)});
      other->reset({on(limit, 0, reset)});
      other->settle(host->charge({on(limit, 10, refunded)}), -10);
      if (lost) lose_data();
      for (const std::string& subject : {reset, refunded}) {
        host->peek(limit, subject);
        other->peek(limit, subject);
        EXPECT_EQ(host->peek(limit, subject).remaining, 100) << subject;
      }
    }
  }
}

TEST_F(LostData, ABucketThatARefundEndedEarlyIsNotTakenForLost) {
  const Limit limit = bucket(60, 1h);
  other->settle(host->charge({on(limit, 50)}), -49);
  now += 2min;
  EXPECT_EQ(host->peek(limit).remaining, 60);
}

TEST_F(LostData, AReplicaThatLacksTheLastChargesGetsThem) {
  const Limit day = daily(100);
  host->charge({on(day, 10)});
  server->command({"SAVE"});
  host->charge({on(day, 20)});
  server->kill();
  server->restart();
  ASSERT_TRUE(host->eventually([this] { return host->counters().health().written_back == 1; }));
  EXPECT_EQ(left_in_redis(day), 70);
}

TEST_F(LostData, UseOfTheOutageIsAddedOnce) {
  const Limit day = daily(100);
  host->charge({on(day, 30)});
  begin_outage();
  host->charge({on(day, 20)});
  lose_data();
  end_outage();
  EXPECT_EQ(left_in_redis(day), 50);
}

// Whoever charged last knows all, as long as every host has looked between two losses.
TEST_F(LostData, RandomLossesChangeNoSum) {
  std::mt19937 chance(1);
  Host third(policy, clock());
  const std::array hosts{&*host, &*other, &third};
  for (const Algorithm algorithm : kQuotaAlgorithms) {
    const Limit limit = limit_of(algorithm, 1000, 30 * 24h);
    const std::string subject = std::to_string(limit.counter_id);
    std::int64_t used = 0;
    for (int round = 0; round < 30; ++round) {
      if (chance() % 2 == 0) lose_data();
      for (auto left = chance() % 5; left > 0; --left, ++used)
        hosts.at(chance() % 3)->charge({on(limit, 1, subject)});
      for (int look = 0; look < 4; ++look) hosts.at(look % 3)->peek(limit, subject);
      ASSERT_EQ(left_in_redis(limit, subject), 1000 - used) << subject << " round " << round;
      for (auto left = chance() % 3; left > 0; --left, ++used)
        hosts.at(chance() % 3)->charge({on(limit, 1, subject)});
    }
  }
}

TEST_F(LostData, ATicketThatThisHostSettledStaysSettled) {
  const Limit day = daily(100);
  const Answer charged = host->charge({on(day, 30)});
  host->settle(charged, -10, "ticket");
  lose_data();
  EXPECT_EQ(host->settle(charged, -10, "ticket").outcome,
            SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(host->peek(day).remaining, 80);
}

TEST_F(LostData, KnownQuotasStayWithinTheirMemoryAndKeepTheMostUsed) {
  policy.max_memory_bytes = 1'000'000;
  restart(policy);
  const Limit day = daily(100);
  host->charge({on(day, 90)});
  std::vector<ChargeRequest> requests(4000);
  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].charges = {on(day, 1, "ip:" + std::to_string(index))};
  host->run_together(requests);
  EXPECT_LT(host->counters().health().memory_bytes, 750'000);
  lose_data();
  EXPECT_EQ(host->peek(day).remaining, 10);
  for (ChargeRequest& request : requests) request.dry_run = true;
  for (const ChargeRequest& request : requests)
    ASSERT_EQ(host->run(request).charges[0].remaining, 98) << "those that gave way return too";
}

using Restart = Fleet;

TEST_F(Restart, QuotasAndTheBacklogOutliveItWhileRedisIsAway) {
  const Limit day = daily(100);
  const Answer charged = host->charge({on(day, 30)});
  begin_outage();
  host->settle(charged, -5, "ticket");
  for (int times = 0; times < 2; ++times) {
    ASSERT_EQ(host->admit(20, {on(day)}), 20);
    restart(policy);
    now += 20min;
  }
  EXPECT_EQ(host->peek(day).remaining, 35);
  EXPECT_EQ(host->settle(charged, -5, "ticket").outcome,
            SettlementResult::Outcome::kAlreadySettled);
  lose_data();
  end_outage();
  EXPECT_EQ(left_in_redis(day), 35);
  restart(policy);
  EXPECT_EQ(host->counters().health().backlog, 0);
}

TEST_F(Restart, ADebtThatWasPaidJustBeforeACrashIsNotPaidAgain) {
  const Limit day = daily(100);
  begin_outage();
  ASSERT_EQ(host->admit(20, {on(day)}), 20);
  host->counters().save();
  end_outage();
  begin_outage();
  start(policy);
  ASSERT_EQ(host->admit(7, {on(day)}), 7);
  end_outage();
  EXPECT_EQ(left_in_redis(day), 73);
}

TEST_F(Restart, ARewrittenLogKeepsAllThatRedisLacks) {
  const Limit day = daily(100);
  host->settle(host->charge({on(day, 30)}), 1);
  const Answer charged = host->charge({on(day, 9)});
  host->counters().suspend("away");
  host->settle(charged, -5);
  host->charge({on(day, 10)});
  std::vector<ChargeRequest> requests(1000);
  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].charges = {on(day, 1, "ip:" + std::to_string(index))};
  for (int round = 0; round < 8; ++round) {
    host->run_together(requests);
    host->counters().save();
  }
  std::size_t bytes = 0;
  database->read_counter_blocks([&bytes](std::string_view block) { bytes += block.size(); });
  ASSERT_LT(bytes, 700'000) << "over a megabyte was written";
  lose_data();
  restart(policy);
  end_outage();
  EXPECT_EQ(left_in_redis(day), 55);
  EXPECT_EQ(left_in_redis(day, "ip:999"), 92);
}

TEST_F(Restart, AnotherFleetIsToldNothing) {
  const Limit day = daily(100);
  for (const bool by_prefix : {false, true}) {
    host->charge({on(day, 30)});
    host->counters().suspend("another fleet");
    host->charge({on(day, 30)});
    host->counters().save();
    lose_data();
    if (by_prefix) {
      policy.prefix += "-new";
    } else {
      host->counters().discard_quotas();
    }
    restart(policy);
    restart(policy);
    EXPECT_EQ(host->peek(day).remaining, 100);
  }
}

using Tickets = Fleet;

TEST_F(Tickets, OneBitInRedisRemembersASettlement) {
  const Limit day = daily(100);
  const Answer charged = host->charge({on(day, 30)});
  const auto settle = [&](Host& at, std::uint64_t serial) {
    return at
        .settle({.ticket{9, serial},
                 .charged_at = charged.at,
                 .ticket_expires_at = charged.at + 1h,
                 .adjustments = {{&day, "key:k", charged.charges[0].receipt, -1}}})
        .outcome;
  };
  for (const std::uint64_t serial : {2047, 0, 9, 2048}) settle(*host, serial);
  now += 59min;
  for (const std::uint64_t serial : {0, 9, 2047, 2048})
    EXPECT_EQ(settle(*other, serial), SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(settle(*other, 8), SettlementResult::Outcome::kApplied);
  EXPECT_EQ(left_in_redis(day), 75);
}

TEST_F(Tickets, OnAClusterTooOnlyTheBitOutlastsAMinute) {
  const StorePolicy cluster = policy_for(shared_cluster());
  start(cluster);
  const Limit day = daily(100);
  const Answer charged = host->charge({on(day, 30, "key:a"), on(day, 30, "tenant:b")});
  Settlement settlement{.ticket{9, 77},
                        .charged_at = charged.at,
                        .ticket_expires_at = charged.at + 1h,
                        .adjustments = {{&day, "key:a", 0, 5}, {&day, "tenant:b", 0, 5}}};
  // Deletes each marker that Redis would drop within a minute, and counts the others.
  const auto lasting_markers = [&] {
    const std::string script =
        "local left = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do"
        " if redis.call('TTL', key) > 60 then left = left + 1 else redis.call('DEL', key) end end"
        " return left";
    std::int64_t lasting = 0;
    for (const std::string& pattern : {cluster.prefix + ":1:t:*", cluster.prefix + ":*}:d:*"}) {
      for (std::size_t node = 0; node < shared_cluster_nodes().size(); ++node)
        lasting +=
            shared_cluster_nodes().node(node).command({"EVAL", script, "0", pattern}).integer;
    }
    return lasting;
  };
  ASSERT_EQ(host->settle(settlement).outcome, SettlementResult::Outcome::kApplied);
  EXPECT_EQ(lasting_markers(), 3);
  ASSERT_TRUE(host->eventually([&] { return lasting_markers() == 0; }));
  other.emplace(cluster, clock());
  EXPECT_EQ(other->settle(settlement).outcome, SettlementResult::Outcome::kAlreadySettled);
  ++settlement.ticket.serial;
  EXPECT_EQ(other->settle(settlement).outcome, SettlementResult::Outcome::kApplied);
  EXPECT_TRUE(other->eventually([&] { return lasting_markers() == 0; }));
  for (const char* subject : {"key:a", "tenant:b"})
    EXPECT_EQ(other->peek(day, subject).remaining, 60);
}

}  // namespace
}  // namespace headgate::test
