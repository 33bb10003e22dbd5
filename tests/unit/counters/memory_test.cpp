// What is particular to the memory store: threads, the cap, and the state database.

#include <gtest/gtest.h>
#include <malloc.h>

#include <atomic>
#include <optional>
#include <random>
#include <thread>

#include "host.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

class MemoryStoreTest : public testing::Test {
 protected:
  static constexpr std::size_t kSmallCap = 1'000'000;

  void start(std::size_t max_memory_bytes = StorePolicy().max_memory_bytes) {
    host.emplace(
        StorePolicy{.max_memory_bytes = max_memory_bytes}, [this] { return now; },
        database ? &*database : nullptr);
  }
  void start_with_database(std::size_t max_memory_bytes = StorePolicy().max_memory_bytes) {
    host.reset();
    database.reset();
    database.emplace(scratch.path());
    start(max_memory_bytes);
  }
  void pass_one_off_callers(int count, const Limit& limit) {
    for (; count > 0; --count) host->charge({on(limit, 1, "ip:" + std::to_string(++callers))});
  }
  std::size_t saved_bytes() {
    std::size_t bytes = 0;
    database->read_counter_blocks([&bytes](std::string_view block) { bytes += block.size(); });
    return bytes;
  }
  CountersHealth health() { return host->counters().health(); }

  Instant now = kStart;
  int callers = 0;
  Scratch scratch;
  std::optional<StateDatabase> database;
  std::optional<Host> host;
};

TEST_F(MemoryStoreTest, ThreadsShareOneExactLimit) {
  start_with_database();
  const Limit per_key = daily(700);
  const Limit total = bucket(4000, 1h);
  std::atomic<int> admitted = 0;
  std::vector<std::jthread> workers;
  workers.reserve(4);
  for (int worker = 0; worker < 4; ++worker) {
    workers.emplace_back([&, worker] {
      EventLoop loop;
      const auto store = host->counters().store_for(loop);
      for (int request = 0; request < 3000; ++request) {
        ChargeRequest both{
            .charges = {on(per_key, 1, std::to_string(request % 8)), on(total, 1, "total")}};
        if (worker % 2 == 0) std::swap(both.charges[0], both.charges[1]);
        store->charge(both,
                      [&](const ChargeResult& result) { admitted += result.admitted ? 1 : 0; });
      }
    });
  }
  for (int times = 0; times < 5; ++times) host->counters().save();
  workers.clear();
  EXPECT_EQ(admitted, 4000);
  std::int64_t left = 0;
  for (int key = 0; key < 8; ++key) left += host->peek(per_key, std::to_string(key)).remaining;
  EXPECT_EQ(left, 8 * 700 - 4000);
}

TEST_F(MemoryStoreTest, ABucketTakesUnderAHundredBytes) {
  start();
  const std::size_t before = heap_in_use();
  pass_one_off_callers(50'000, bucket(60, 1min));
  EXPECT_EQ(health().local_counters, 50'000);
  EXPECT_LT(heap_in_use() - before, 50'000 * 100);
}

TEST_F(MemoryStoreTest, OneOffCallersFreeNobodyWhoIsOverTheLimit) {
  // Under the first limit every caller is at the limit after one request.
  for (const Limit& limit : {daily(1), bucket(10, 1h), limit_of(Algorithm::kSlidingLog, 5, 1h)}) {
    start(kSmallCap / 4);
    const std::size_t before = heap_in_use();
    for (int offender = 0; offender < 200; ++offender)
      host->admit(11, {on(limit, 1, "key:" + std::to_string(offender))});
    pass_one_off_callers(25'000, limit);
    EXPECT_GT(health().evictions, 20'000);
    EXPECT_LE(health().memory_bytes, kSmallCap / 4);
    EXPECT_LE(heap_in_use(), before + kSmallCap / 4);
    for (int offender = 0; offender < 200; ++offender)
      ASSERT_EQ(host->peek(limit, "key:" + std::to_string(offender)).remaining, 0);
  }
}

TEST_F(MemoryStoreTest, ANewcomerIsLimitedWhileTheTableIsFull) {
  start(kSmallCap);
  const Limit limit = bucket(10, 1h);
  pass_one_off_callers(20'000, limit);
  int admitted = 0;
  for (int request = 0; request < 30; ++request) {
    admitted += host->admit(1, {on(limit)});
    pass_one_off_callers(50, limit);
  }
  EXPECT_EQ(admitted, 10);
}

TEST_F(MemoryStoreTest, ASettledTicketTakesAboutOneBit) {
  start(kSmallCap);
  const auto settle = [this](std::uint64_t serial) {
    return host->settle({.ticket{7, serial}, .charged_at = now, .ticket_expires_at = now + 1h})
        .outcome;
  };
  // With gaps, since a range that is settled whole takes less.
  for (std::uint64_t serial = 2; serial < 700'000; serial += 7)
    ASSERT_EQ(settle(serial), SettlementResult::Outcome::kApplied);
  EXPECT_LT(health().memory_bytes, 700'000 / 5);
  EXPECT_EQ(settle(1), SettlementResult::Outcome::kApplied);
  EXPECT_EQ(settle(1), SettlementResult::Outcome::kAlreadySettled);
  for (std::uint64_t serial = 0; serial < 10'000; ++serial) settle(serial);
  EXPECT_EQ(settle(5000), SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(settle(10'000), SettlementResult::Outcome::kApplied);
  now += 1h + 1us;
  host->counters().save();
  EXPECT_LT(health().memory_bytes, 20'000);
}

TEST_F(MemoryStoreTest, ATicketGivesNothingBackToACounterThatARestartEmptied) {
  const Limit minute = bucket(5, 1min);
  start_with_database();
  const Answer charged = host->charge({on(minute, 5)});
  now += 1s;
  start_with_database();
  host->charge({on(minute, 5)});
  host->settle(charged, -5);
  EXPECT_EQ(host->peek(minute).remaining, 0);
}

TEST_F(MemoryStoreTest, TicketsRepeatKeysAndSlotsStayWithinTheCap) {
  start(kSmallCap);
  const Limit quota = daily(1'000'000);
  const Limit slots = limit_of(Algorithm::kConcurrency, 5, 1h);
  const Answer first = host->charge({on(quota)});
  ASSERT_EQ(host->settle(first, -1, "first").outcome, SettlementResult::Outcome::kApplied);
  const std::size_t before = heap_in_use();
  for (int request = 0; request < 15'000; ++request) {
    now += 1us;
    const std::string id = std::to_string(request);
    const Answer charged = host->run({.charges = {on(quota)}, .idempotency_key = id});
    ASSERT_EQ(host->settle(charged, 0, id).outcome, SettlementResult::Outcome::kApplied);
    host->charge({on(slots, 1, id)});
  }
  EXPECT_LE(health().memory_bytes, kSmallCap);
  EXPECT_LE(heap_in_use(), before + kSmallCap);
  EXPECT_EQ(host->settle(first, -1, "first").outcome, SettlementResult::Outcome::kAlreadySettled)
      << "a forgotten ticket must not count again";
}

TEST_F(MemoryStoreTest, ExpiredCountersGiveTheirMemoryBack) {
  start();
  const Limit limit = bucket(60, 1min);
  for (int second = 0; second < 10; ++second, now += 1s) pass_one_off_callers(2000, limit);
  EXPECT_LT(health().local_counters, 6000);
  for (int times = 0; times < 10; ++times) host->counters().save();
  EXPECT_EQ(health().local_counters, 0);
  EXPECT_EQ(health().evictions, 0);
}

TEST_F(MemoryStoreTest, QuotasAndTheirTicketsOutliveARestart) {
  const Limit day = daily(100);
  const Limit logins = limit_of(Algorithm::kSlidingLog, 5, 15min);
  start_with_database();
  const Answer charged = host->charge({on(day, 40), on(logins, 3)});
  host->counters().save();
  host->settle(charged, -1, "ticket");
  host->counters().save();
  host->charge({on(day, 7)});  // lost, as in a crash

  start_with_database();
  EXPECT_EQ(host->settle(charged, -1, "ticket").outcome,
            SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(host->peek(day).remaining, 61);
  EXPECT_EQ(host->peek(logins).remaining, 3);

  host->reset({on(day)});
  host->counters().save();
  start_with_database();
  EXPECT_EQ(host->peek(day).remaining, 100);
  EXPECT_EQ(host->peek(logins).reset_after, 15min);
}

TEST_F(MemoryStoreTest, TheDatabaseStaysInProportionToMemory) {
  start_with_database(kSmallCap / 10);
  const Limit day = daily(10);
  const Answer charged = host->charge({on(day)});
  host->settle(charged, 1, "ticket");
  host->admit(11, {on(day)});
  for (int round = 0; round < 40; ++round) {
    pass_one_off_callers(1000, day);
    host->counters().save();
    ASSERT_LT(saved_bytes(), kSmallCap);
  }

  start_with_database(kSmallCap / 20);
  EXPECT_EQ(host->peek(day).remaining, 0) << "an offender outlasts a smaller cap";
  EXPECT_EQ(host->settle(charged, 1, "ticket").outcome, SettlementResult::Outcome::kAlreadySettled);
}

// With enough counters that rewriting the log takes several saves, and restarts fall within it.
TEST_F(MemoryStoreTest, ARestartAfterAnySaveFindsEveryQuota) {
  const Limit day = daily(1000);
  std::vector<std::int64_t> used(8000);
  std::mt19937 chance(1);
  start_with_database();
  for (int round = 1; round <= 70; ++round) {
    for (int request = 0; request < 1000; ++request) {
      const std::size_t key = chance() % used.size();
      if (request % 10 == 0) {
        host->reset({on(day, 1, std::to_string(key))});
        used[key] = 0;
      } else {
        host->charge({on(day, 1, std::to_string(key))});
        ++used[key];
      }
    }
    host->counters().save();
    if (round % 14 != 0 && round % 14 != 2) continue;
    start_with_database();
    for (std::size_t key = 0; key < used.size(); ++key)
      ASSERT_EQ(host->peek(day, std::to_string(key)).remaining, 1000 - used[key]) << round;
  }
  EXPECT_LT(saved_bytes(), 2'500'000) << "twice as much was written";
}

TEST_F(MemoryStoreTest, AMalformedBlockCostsNoOtherCounter) {
  const Limit day = daily(100);
  start_with_database();
  database->append_counter_block("cshort");
  database->append_counter_block("?");
  host->charge({on(day, 40)});
  host->counters().save();
  start_with_database();
  EXPECT_EQ(host->peek(day).remaining, 60);
}

}  // namespace
}  // namespace headgate::test
