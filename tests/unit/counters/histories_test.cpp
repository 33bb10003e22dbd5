// Seeded random histories must get the same answers from C++, Lua and a naive model.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "host.hpp"
#include "naive_counter.hpp"
#include "shared_servers.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

std::string describe(const Answer& answer, bool with_receipts) {
  std::string text = answer.admitted ? "admitted" : "refused";
  if (answer.degraded) text += ", degraded";
  for (const AnsweredCharge& charge : answer.charges) {
    text +=
        fmt::format("\n{} {}/{}us algorithm {}: fits {} {} left {} reset {} retry {} delay {} {}",
                    charge.amount, charge.limit->count, charge.limit->period.length.count(),
                    static_cast<int>(charge.limit->algorithm), charge.fits, charge.satisfiable,
                    charge.remaining, charge.reset_after.count(), charge.retry_after.count(),
                    charge.delay.count(), with_receipts ? charge.receipt : 0);
  }
  return text;
}

class History {
 public:
  // With a wild clock there is one counter and no model: a clock that steps back would bring
  // expired counters to life, and each store frees those at moments of its own.
  History(unsigned seed, bool wild_clock)
      : random_(seed),
        wild_clock_(wild_clock),
        memory_({}, [this] { return now_; }),
        redis_(policy_for(shared_redis()), [this] { return now_; }) {
    for (unsigned index = 0; index < (wild_clock ? 1 : 3); ++index)
      families_.push_back(make_family(static_cast<Algorithm>((seed + 2 * index) % 6), index));
  }

  void step() {
    move_clock();
    if (below(4) == 0 && !open_.empty()) {
      settle_one();
    } else {
      charge_some();
    }
  }

  int admitted = 0;
  int refused = 0;

 private:
  using Family = std::array<Limit, 2>;  // one counter under two tiers
  struct OpenCharge {
    AnsweredCharge charge;
    std::size_t in_model = 0;
  };

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }

  Family make_family(Algorithm algorithm, unsigned index) {
    constexpr std::array<Micros, 7> kPeriods{1ms, 1s, 2'500'001us, 1min, 24h, 30 * 24h, 366 * 24h};
    constexpr std::array<std::int64_t, 4> kCounts{4, 30, 100'000, kMaxAmount};
    const Micros period = kPeriods[wild_clock_ ? 2 + below(5) : below(7)];
    const bool slots = algorithm == Algorithm::kConcurrency;
    const std::int64_t most = kCounts[below(slots ? 1 : 4)];
    const bool shadow = index == 2 && below(2) == 0;
    Family family;
    for (Limit& limit : family) {
      limit = limit_of(algorithm, 1 + below(most), period);
      if (algorithm <= Algorithm::kLeakyBucket && below(2) == 0) limit.burst = 1 + below(most);
      limit.period.calendar_month = algorithm == Algorithm::kFixedWindow && period >= 30 * 24h;
      if (limit.period.calendar_month) limit.period.length = 30 * 24h;
      limit.shadow = shadow;
    }
    return family;
  }

  void move_clock() {
    const Micros period = families_[below(std::ssize(families_))][0].period.length;
    const std::int64_t kind = below(12);
    if (kind < 4) now_ += Micros(below(period.count() / 10 + 1));
    if (kind == 4) now_ += Micros(below(period.count() / 2));
    if (kind == 5) now_ += std::min(last_wait_, period) - Micros(last_wait_ > 0us ? below(2) : 0);
    if (kind == 6 && wild_clock_) now_ -= Micros(below(period.count() / 3));
    if (kind == 7 && wild_clock_ && below(6) == 0) now_ -= Micros(below(3 * period.count()));
  }

  NaiveCounter& model_of(const Charge& charge) {
    return model_[{charge.subject, charge.limit->counter_id}];
  }

  void charge_some() {
    if (below(15) == 0) tier_ = 1 - tier_;
    ChargeRequest request{.dry_run = below(8) == 0, .reported = below(25) == 0};
    if (below(3) == 0) request.max_delay = Micros(below(families_[0][0].period.length.count()));
    for (const Family& family : families_) {
      if (!request.charges.empty() && below(3) == 0) continue;
      const Limit& limit = family[tier_];
      std::int64_t amount = below(limit.burst / 3 + 2);
      if (!wild_clock_ && below(20) == 0) amount = below(2 * limit.burst);
      request.charges.push_back(on(limit, amount, wild_clock_ || below(3) > 0 ? "key:a" : "key:b"));
    }
    const std::vector<ChargeRequest> requests(below(3) == 0 ? 1 + below(5) : 1, request);
    const auto from_memory = memory_.run_together(requests);
    const auto from_redis = redis_.run_together(requests);
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const Answer& answer = from_memory[index];
      ASSERT_EQ(describe(from_redis[index], true), describe(answer, true));
      Answer modelled;
      const std::vector<std::size_t> in_model = ask_model(request, modelled);
      if (!wild_clock_) {
        ASSERT_EQ(describe(answer, false), describe(modelled, false));
      }
      ++(answer.admitted ? admitted : refused);
      for (std::size_t position = 0; position < answer.charges.size(); ++position) {
        const AnsweredCharge& charge = answer.charges[position];
        if (charge.receipt != 0) open_.push_back({charge, in_model[position]});
        if (charge.retry_after > 0us) last_wait_ = charge.retry_after;
      }
    }
  }

  std::vector<std::size_t> ask_model(const ChargeRequest& request, Answer& answer) {
    std::vector<std::size_t> taken(request.charges.size());
    if (wild_clock_) return taken;
    const auto amount_of = [](const Charge& charge) {
      const bool slots = charge.limit->algorithm == Algorithm::kConcurrency;
      return slots ? std::min<std::int64_t>(charge.amount, 1) : charge.amount;
    };
    answer.admitted = true;
    for (const Charge& asked : request.charges) {
      AnsweredCharge& charge = answer.charges.emplace_back(AnsweredCharge{asked, {}});
      const std::int64_t level = charge.limit->burst - std::max<std::int64_t>(amount_of(charge), 1);
      charge.satisfiable = level >= 0;
      charge.fits = model_of(charge).in_use(*charge.limit, now_) <= level;
      charge.retry_after =
          level < 0 ? 0us : model_of(charge).wait_until(*charge.limit, now_, level);
      if (request.max_delay && charge.limit->algorithm == Algorithm::kLeakyBucket &&
          charge.amount > 0 && level >= 0) {
        const Micros delay = model_of(charge).wait_until(*charge.limit, now_, 0);
        charge.fits = charge.fits && delay <= *request.max_delay;
        charge.retry_after = std::max(charge.retry_after, delay - *request.max_delay);
      }
      if (request.reported) {
        charge.fits = charge.satisfiable = true;
        charge.retry_after = {};
      }
      if (!charge.fits && !charge.limit->shadow) answer.admitted = false;
    }
    for (std::size_t position = 0; position < taken.size(); ++position) {
      AnsweredCharge& charge = answer.charges[position];
      const Limit& limit = *charge.limit;
      NaiveCounter counter = model_of(charge);
      charge.delay = {};
      if (answer.admitted && charge.fits && charge.amount > 0) {
        if (limit.algorithm == Algorithm::kLeakyBucket && !request.reported)
          charge.delay = counter.wait_until(limit, now_, 0);
        taken[position] = counter.take(limit, now_, amount_of(charge));
      }
      charge.remaining = std::max<std::int64_t>(0, limit.burst - counter.in_use(limit, now_));
      charge.reset_after = counter.wait_until(limit, now_, 0);
      if (!request.dry_run) model_of(charge) = counter;
    }
    return taken;
  }

  void settle_one() {
    const auto chosen = open_.end() - 1 - below(std::min<std::int64_t>(std::ssize(open_), 5));
    const OpenCharge open = std::move(*chosen);
    open_.erase(chosen);
    const AnsweredCharge& charge = open.charge;
    const Limit& limit = *charge.limit;
    const std::int64_t change = below(3) == 0 ? 1 + below(limit.burst) : -1 - below(charge.amount);
    for (Host* host : {&memory_, &redis_}) {
      const SettlementResult settled = host->settle({{.at = now_}, {charge}}, change);
      ASSERT_TRUE(settled.outcome == SettlementResult::Outcome::kApplied && !settled.degraded);
    }
    if (wild_clock_) return;
    if (limit.algorithm == Algorithm::kConcurrency) {
      model_of(charge).refund(limit, now_, open.in_model, 1);
    } else if (change < 0) {
      model_of(charge).refund(limit, now_, open.in_model, -change);
    } else {
      model_of(charge).take(limit, now_, change);
    }
  }

  std::mt19937_64 random_;
  bool wild_clock_;
  Instant now_ = kStart;
  Host memory_;
  Host redis_;
  std::map<std::pair<std::string, std::uint64_t>, NaiveCounter> model_;
  std::vector<Family> families_;
  std::size_t tier_ = 0;
  std::vector<OpenCharge> open_;
  Micros last_wait_{};
};

// --gtest_random_seed=N gives other histories.
void run_histories(bool wild_clock) {
  constexpr unsigned kHistories = 48;
  const unsigned first_seed = kHistories * GTEST_FLAG_GET(random_seed);
  int admitted = 0;
  int refused = 0;
  for (unsigned seed = first_seed; seed < first_seed + kHistories; ++seed) {
    History history(seed, wild_clock);
    for (int step = 0; step < 120; ++step)
      ASSERT_NO_FATAL_FAILURE(history.step()) << "seed " << seed << ", step " << step;
    admitted += history.admitted;
    refused += history.refused;
  }
  EXPECT_GT(admitted, 1000);
  EXPECT_GT(refused, 1000);
}

TEST(RandomHistories, CppLuaAndTheModelAgree) {
  SKIP_WITHOUT_REDIS();
  run_histories(false);
}

TEST(RandomHistories, CppAndLuaAgreeOnAClockThatStepsBack) {
  SKIP_WITHOUT_REDIS();
  run_histories(true);
}

}  // namespace
}  // namespace headgate::test
