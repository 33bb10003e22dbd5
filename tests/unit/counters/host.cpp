#include "host.hpp"

#include <algorithm>
#include <utility>

namespace headgate::test {

using namespace std::chrono_literals;

Limit limit_of(Algorithm algorithm, std::int64_t count, Micros period, std::int64_t burst) {
  return {.counter_id = static_cast<std::uint64_t>(period.count()) * 16 +
                        static_cast<std::uint64_t>(algorithm),
          .algorithm = algorithm,
          .count = count,
          .burst = burst < 0 ? count : burst,
          .period{.length = period}};
}

Limit bucket(std::int64_t count, Micros period, std::int64_t burst) {
  return limit_of(Algorithm::kTokenBucket, count, period, burst);
}

Limit daily(std::int64_t count) { return limit_of(Algorithm::kFixedWindow, count, 24h); }

Limit monthly(std::int64_t count) {
  Limit limit = limit_of(Algorithm::kFixedWindow, count, 30 * 24h);
  limit.period.calendar_month = true;
  limit.counter_id += 8;
  return limit;
}

Charge on(const Limit& limit, std::int64_t amount, std::string subject) {
  return {.limit = &limit, .subject = std::move(subject), .amount = amount};
}

StorePolicy policy_for(const RedisPolicy& redis) {
  static int prefixes = 0;
  return {.redis = redis, .prefix = "test" + std::to_string(++prefixes), .timeout = 20s};
}

Host::Host(const StorePolicy& policy, Clock clock, StateDatabase* database, TimeSource time_source)
    : counters_(policy, database, std::move(clock), time_source),
      store_(counters_.store_for(loop_)) {}

void Host::await(std::size_t calls,
                 const std::function<void(std::size_t, std::function<void()>)>& start) {
  std::size_t unanswered = calls;
  bool running = false;
  for (std::size_t call = 0; call < calls; ++call) {
    start(call, [&] {
      if (--unanswered == 0 && running) loop_.stop();
    });
  }
  running = unanswered > 0;
  if (running) loop_.run();
}

std::vector<Answer> Host::run_together(const std::vector<ChargeRequest>& requests) {
  std::vector<Answer> answers(requests.size());
  await(requests.size(), [&](std::size_t call, const auto& done) {
    store_->charge(requests[call], [&, call, done](const ChargeResult& result) {
      Answer& answer = answers[call] = {result};
      for (const Charge& charge : requests[call].charges)
        answer.charges.push_back({charge, result.statuses[answer.charges.size()]});
      done();
    });
  });
  return answers;
}

bool Host::reset(std::vector<Charge> charges) {
  const ChargeRequest request{.charges = std::move(charges)};
  bool result = false;
  await(1, [&](std::size_t, const auto& done) {
    store_->reset(request, [&result, done](bool succeeded) {
      result = succeeded;
      done();
    });
  });
  return result;
}

int Host::admit(int requests, const std::vector<Charge>& charges) {
  const auto answered = run_together(std::vector<ChargeRequest>(requests, {.charges = charges}));
  return static_cast<int>(std::ranges::count_if(answered, &Answer::admitted));
}

AnsweredCharge Host::peek(const Limit& limit, std::string subject) {
  return run({.charges = {on(limit, 0, std::move(subject))}, .dry_run = true}).charges.front();
}

SettlementResult Host::settle(const Settlement& settlement) {
  SettlementResult result;
  await(1, [&](std::size_t, const auto& done) {
    store_->settle(settlement, [&result, done](SettlementResult settled) {
      result = settled;
      done();
    });
  });
  return result;
}

SettlementResult Host::settle(const Answer& charged, std::int64_t change,
                              const std::string& ticket_id) {
  static std::uint64_t tickets = 0;
  Settlement settlement{.ticket = ticket_id.empty()
                                      ? TicketNumber{1, ++tickets}
                                      : TicketNumber{std::hash<std::string>()(ticket_id), 1},
                        .charged_at = charged.at,
                        .ticket_expires_at = charged.at + 1h};
  for (const AnsweredCharge& charge : charged.charges)
    settlement.adjustments.push_back({charge.limit, charge.subject, charge.receipt, change});
  return settle(settlement);
}

bool Host::eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    loop_.after(5ms, [this] { loop_.stop(); });
    loop_.run();
  }
  return true;
}

}  // namespace headgate::test
