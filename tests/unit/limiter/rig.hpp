#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "abuse/abuse_detector.hpp"
#include "counters/counters.hpp"
#include "limiter/rate_limiter.hpp"
#include "support/scratch.hpp"
#include "telemetry/decision_stats.hpp"

namespace headgate::test {

// A Decision that outlives its callback.
struct Answer {
  Result result = Result::kAllowed;
  std::string tier;
  std::string route;
  std::string subject;
  bool anonymous = false;
  std::string most_restrictive;
  std::int64_t remaining = -1;
  std::vector<std::string> statuses;  // "NAME=REMAINING"
  std::vector<std::string> violated;
  std::optional<Micros> retry_after;
  Micros delay{};
  std::string ticket;

  [[nodiscard]] bool allowed() const { return result == Result::kAllowed; }
};

enum class StoreKind : std::uint8_t { kMemory, kRedis };

// One daemon's decision path on each store in turn, with a clock that only the test moves.
class LimiterRig : public testing::TestWithParam<StoreKind> {
 protected:
  void SetUp() override;

  // The first call starts the daemon, and later ones reload it.
  void configure(std::string_view yaml, const AddressSet& edge_allow = {});
  void advance(Micros span) { now += span; }

  Answer check(const CheckRequest& request);
  // How many of that many such requests are allowed.
  int allowed_of(int requests, const CheckRequest& request);
  SettleResult settle(const SettleRequest& request);
  Answer describe(const CheckRequest& request);
  Answer usage(std::string_view subject);
  Answer reset(std::string_view subject);
  void move_windows(std::string_view subject);
  // The member that the RequestError names.
  std::string faulty_member(const CheckRequest& request);

  // Its secret is "secret-ID".
  void put_key(const std::string& id, const std::string& tier, const std::string& tenant = {});
  std::optional<Ban> ban_on(std::string_view address);

  // A UTC midnight far ahead, so that a real Redis expires nothing during a test.
  Instant now = std::chrono::sys_days{std::chrono::year(2091) / 3 / 1};
  Scratch folder;
  StateDatabase database{folder.path()};
  AccountCache account_cache;
  std::unique_ptr<AccountStore> account_store;
  EventLoop loop;
  std::optional<Counters> counters;
  std::optional<ActivePolicy> policy;
  DecisionStats stats{now};
  std::optional<AbuseState> abuse;
  std::unique_ptr<CounterStore> store;
  std::optional<AbuseDetector> detector;
  std::optional<RateLimiter> limiter;

 private:
  Answer await_answer(const std::function<void(RateLimiter::Decided)>& start);
  void await(const std::function<void(std::function<void()>)>& start);
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class
#define ON_BOTH_STORES(Suite)                                          \
  class Suite : public LimiterRig {};                                  \
  INSTANTIATE_TEST_SUITE_P(                                            \
      , Suite, testing::Values(StoreKind::kMemory, StoreKind::kRedis), \
      [](const auto& kind) { return kind.param == StoreKind::kMemory ? "Memory" : "Redis"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace headgate::test
