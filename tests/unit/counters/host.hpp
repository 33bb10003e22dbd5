#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.hpp"
#include "counters/counters.hpp"

namespace headgate::test {

// A UTC midnight. It lies far ahead, so that a real Redis expires nothing during a test.
inline constexpr Instant kStart = std::chrono::sys_days{std::chrono::year(2091) / 3 / 1};

// Limits of one algorithm and period name one counter, as they do in a policy.
Limit limit_of(Algorithm algorithm, std::int64_t count, Micros period, std::int64_t burst = -1);
Limit bucket(std::int64_t count, Micros period, std::int64_t burst = -1);
Limit daily(std::int64_t count);
Limit monthly(std::int64_t count);

Charge on(const Limit& limit, std::int64_t amount = 1, std::string subject = "key:k");

// With a prefix that no other test uses, and a timeout that a busy machine does not reach.
StorePolicy policy_for(const RedisPolicy& redis);

// A result beside what was asked.
struct AnsweredCharge : Charge, ChargeStatus {};
struct Answer : ChargeResult {
  std::vector<AnsweredCharge> charges;
};

// One daemon's counters with one worker, driven from the test's thread.
class Host {
 public:
  Host(const StorePolicy& policy, Clock clock, StateDatabase* database = nullptr,
       TimeSource time_source = TimeSource::kClockForTests);

  // Goes on with the store of another worker.
  void change_thread() { store_ = counters_.store_for(loop_); }

  Answer run(ChargeRequest request) { return run_together({std::move(request)}).front(); }
  // All are submitted before any is answered.
  std::vector<Answer> run_together(const std::vector<ChargeRequest>& requests);
  Answer charge(std::vector<Charge> charges) { return run({.charges = std::move(charges)}); }
  bool reset(std::vector<Charge> charges);
  // How many of that many requests at once are admitted.
  int admit(int requests, const std::vector<Charge>& charges);
  // The status, with nothing charged.
  AnsweredCharge peek(const Limit& limit, std::string subject = "key:k");

  SettlementResult settle(const Settlement& settlement);
  // Changes every charge of the answer by that much.
  SettlementResult settle(const Answer& charged, std::int64_t change,
                          const std::string& ticket_id = {});

  // Runs the loop until the condition holds. False if it has not within 30 seconds.
  bool eventually(const std::function<bool()>& condition);

  [[nodiscard]] Counters& counters() { return counters_; }

 private:
  void await(std::size_t calls,
             const std::function<void(std::size_t, std::function<void()>)>& start);

  EventLoop loop_;
  Counters counters_;
  std::unique_ptr<CounterStore> store_;
};

}  // namespace headgate::test
