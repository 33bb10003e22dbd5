// A host copies the quotas that only other hosts have seen.

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "fleet.hpp"
#include "remote_store.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

using QuotaCopy = RemoteStore;
INSTANTIATE_TEST_SUITE_P(, QuotaCopy, testing::Values("Redis", "Cluster", "Memcached"),
                         RemoteStore::name_of);

bool copy_all(Host& host) {
  return host.counters().copy_fleets_quotas([] { return true; });
}

TEST_P(QuotaCopy, ServesTheMemoryStoreWithTheLatestUse) {
  const Scratch scratch;
  StateDatabase database(scratch.path());
  std::optional<Host> host(std::in_place, store, clock, &database);
  Host other(store, clock);
  const std::string odd = "user:{a} %7B\xff";
  std::vector<Limit> limits;
  limits.reserve(kQuotaAlgorithms.size());
  for (const Algorithm algorithm : kQuotaAlgorithms) limits.push_back(limit_of(algorithm, 20, 24h));
  const Limit short_one = bucket(20, 1min);
  other.charge({on(short_one, 20, odd)});
  for (const Limit& limit : limits) other.charge({on(limit, 9, odd), on(limit, 9, "key:reset")});
  ASSERT_TRUE(copy_all(*host));
  EXPECT_EQ(host->counters().health().local_counters, 2 * limits.size());
  for (const Limit& limit : limits) {
    other.charge({on(limit, 6, odd)});
    other.reset({on(limit, 0, "key:reset")});
  }
  ASSERT_TRUE(copy_all(*host));
  host->counters().save();

  host.emplace(StorePolicy(), clock, &database);
  for (const Limit& limit : limits) {
    EXPECT_EQ(host->peek(limit, odd).remaining, 5);
    EXPECT_EQ(host->peek(limit, "key:reset").remaining, 20);
  }
}

TEST_P(QuotaCopy, EvictsNothingAndStopsWhenTold) {
  const Limit day = daily(20);
  std::vector<ChargeRequest> requests(3000);
  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].charges = {on(day, 1, "key:" + std::to_string(index))};
  Host(store, clock).run_together(requests);
  store.max_memory_bytes = 256 << 10;
  Host host(store, clock);
  int pages = 0;
  EXPECT_FALSE(host.counters().copy_fleets_quotas([&pages] { return ++pages < 3; }));
  EXPECT_TRUE(copy_all(host));
  const CountersHealth health = host.counters().health();
  EXPECT_GT(health.local_counters, 1000);
  EXPECT_LT(health.local_counters, requests.size());
  EXPECT_EQ(health.evictions, 0);
}

using CopiedQuota = Fleet;

TEST_F(CopiedQuota, HoldsInAnOutageAndIsWrittenBack) {
  const Limit day = daily(20);
  other->charge({on(day, 15, "key:a"), on(day, 15, "key:b")});
  other.reset();
  ASSERT_TRUE(copy_all(*host));
  begin_outage();
  EXPECT_EQ(host->admit(20, {on(day, 1, "key:a")}), 5);
  end_outage();
  lose_data();
  EXPECT_EQ(host->admit(20, {on(day, 1, "key:b")}), 5);
}

}  // namespace
}  // namespace headgate::test
