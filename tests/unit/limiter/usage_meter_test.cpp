#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/sized_text.hpp"
#include "limiter/ticket.hpp"
#include "model/usage_event.hpp"
#include "rig.hpp"

namespace headgate::test {
namespace {

using testing::ElementsAre;

struct UsageLines final : DecisionListener {
  void on_usage(const UsageEvent& event) override {
    const UsageOwner owner = UsageOwner::unpack(event.owner).value();
    std::string line = fmt::format("{}|{}|{}|{}{} cost={}", owner.key, owner.user, owner.tenant,
                                   owner.tier, event.allowed ? " allowed" : "", event.cost);
    for (const auto& [unit, amount] : event.units) line += fmt::format(" {}={}", unit, amount);
    for (const std::string_view cause : event.refused_by) line += fmt::format(" by:{}", cause);
    lines.push_back(line);
    times.push_back(event.at);
  }

  std::vector<std::string> lines;
  std::vector<Instant> times;
};

class MeteredRig : public LimiterRig {
 protected:
  void start(std::string_view more = {}) {
    configure(std::string(more) + R"(
tiers:
  free:
    limits:
      - {name: minute, rate: 10/min}
      - {name: quota, rate: 10/month, refund: [5xx]}
      - {name: words, rate: 1000/day, unit: tokens}
  open: unlimited
routes:
  - {name: search, path: /search, cost: 4}
  - {name: health, path: /health, exempt: true}
)");
    limiter.emplace(LimiterInputs{*policy, account_cache, *account_store, [this] { return now; }},
                    *store, std::vector<DecisionListener*>{&usage_});
  }

  UsageLines usage_;
};

INSTANTIATE_TEST_SUITE_P(, MeteredRig, testing::Values(StoreKind::kMemory, StoreKind::kRedis));

TEST_P(MeteredRig, ARefusalNamesEveryLimitThatRefusedAndCostsNothing) {
  start();
  put_key("k", "free", "acme");
  allowed_of(3, {.api_key = "secret-k", .user = "ann", .path = "/search"});
  const std::string owner = "key:k|tenant-user:acme/ann|tenant:acme|free";
  EXPECT_THAT(usage_.lines, ElementsAre(owner + " allowed cost=4", owner + " allowed cost=4",
                                        owner + " cost=0 by:minute by:quota"));
}

TEST_P(MeteredRig, WhatIsNoUseOfACustomerIsLeftOut) {
  start();
  check({.ip = "192.0.2.1"});
  check({.user = "ann", .path = "/health"});
  check({.user = "ann", .method = "OPTIONS"});
  check({.user = "ann", .dry_run = true});
  describe({.user = "ann"});
  usage("user:ann");
  start("history: off");
  settle({.ticket = check({.user = "ann"}).ticket, .cost = 5});
  EXPECT_THAT(usage_.lines, testing::IsEmpty());
}

TEST_P(MeteredRig, ASettlementCorrectsTheHourOfItsRequestOnce) {
  start();
  const Instant decided_at = now;
  const std::string ticket = check({.user = "ann", .units = {{"tokens", 100}}}).ticket;
  advance(std::chrono::minutes(59));
  for (int attempt = 0; attempt < 2; ++attempt)
    settle({.ticket = ticket, .cost = 3, .units = {{"tokens", 60}, {"images", 2}}});
  EXPECT_THAT(usage_.lines, ElementsAre("|user:ann||free allowed cost=1 tokens=100",
                                        "|user:ann||free cost=2 tokens=-40 images=2"));
  EXPECT_THAT(usage_.times, testing::Each(decided_at));
}

TEST_P(MeteredRig, ARefundTakesBackOnlyWhatALimitRefunds) {
  start();
  settle({.ticket = check({.user = "ann", .cost = 2, .units = {{"tokens", 9}}}).ticket,
          .status = 503,
          .cost = 7});
  EXPECT_EQ(usage_.lines.back(), "|user:ann||free cost=-2");
}

TEST_P(MeteredRig, ARepeatCountsOnceAlsoWhereNoLimitApplies) {
  start();
  for (const std::string_view tier : {"free", "open"}) {
    const CheckRequest request{.user = "ann", .tier = tier, .request_id = "r1"};
    const Answer first = check(request);
    const Answer repeat = check(request);
    EXPECT_EQ(settle({.ticket = first.ticket, .cost = 3}), SettleResult::kSettled);
    EXPECT_EQ(settle({.ticket = repeat.ticket, .cost = 3}), SettleResult::kAlreadySettled);
  }
  EXPECT_THAT(usage_.lines,
              ElementsAre("|user:ann||free allowed cost=1", "|user:ann||free cost=2",
                          "|user:ann||open allowed cost=1", "|user:ann||open cost=2"));
}

TEST_P(MeteredRig, ReportedUseIsNoRequest) {
  start();
  check({.user = "ann", .units = {{"tokens", 5000}}, .reported = true});
  EXPECT_THAT(usage_.lines, ElementsAre("|user:ann||free cost=0 tokens=5000"));
}

TEST_P(MeteredRig, EveryOfferedKeyPaysButATenantOnlyOnce) {
  start();
  put_key("a", "free", "acme");
  put_key("b", "free", "acme");
  put_key("c", "free");
  check({.api_key = "secret-a", .more_api_keys = {"secret-b", "secret-c"}});
  EXPECT_THAT(usage_.lines,
              ElementsAre("key:a||tenant:acme|free allowed cost=1", "key:c|||free allowed cost=1"));
}

TEST(TicketBytes, ThoseOfTheFirstReleaseOpenWithAnyPadding) {
  std::string bytes = "\1\5\6\7";
  append_sized(bytes, "free");
  append_sized(bytes, "");
  bytes += "\1\2\5key:k\3\4";
  for (int padding = 0; padding < 3; ++padding, bytes += '\0') {
    EXPECT_EQ(unpack_ticket(bytes),
              (Ticket{Instant(Micros(5)), 6, 7, "free", "", {{2, "key:k", 3, 4}}}));
  }
}

}  // namespace
}  // namespace headgate::test
