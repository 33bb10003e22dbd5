// A fleet switches to a quota's new name a day after it was first loaded.

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "config/load_policy.hpp"
#include "host.hpp"
#include "shared_servers.hpp"
#include "support/memcached_server.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

class RenamedQuota : public testing::TestWithParam<std::string> {
 protected:
  static PolicyPtr policy_with_name(const std::string& name) {
    return parse_policy("tiers: {free: [{name: " + name + ", rate: 20/month}]}").policy;
  }
  static std::int64_t left_after(Host& host, const PolicyPtr& policy, std::int64_t cost,
                                 const std::string& subject) {
    return host.charge({on(policy->tiers.at("free").limits.at(0), cost, subject)})
        .charges[0]
        .remaining;
  }

  Instant now = kStart;
  const Clock clock = [this] { return now += 1us; };
};

INSTANTIATE_TEST_SUITE_P(, RenamedQuota, testing::Values("Redis", "Memcached"),
                         [](const auto& test) { return test.param; });

TEST_P(RenamedQuota, KeepsAllUseOfTheRolloutAndCountsItOnce) {
  SKIP_WITHOUT_REDIS();
  SKIP_WITHOUT_MEMCACHED();
  const MemcachedServer memcached;
  const StorePolicy store =
      GetParam() == "Redis" ? policy_for(shared_redis()) : memcached_policy({&memcached, 1});
  const PolicyPtr before = policy_with_name("old");
  const PolicyPtr after = policy_with_name("new");
  Host early(store, clock);
  Host late(store, clock);
  for (Host* host : {&early, &late}) host->counters().follow_renames(*before);

  // An attempt that was rolled back leaves no trace.
  early.counters().follow_renames(*after);
  early.counters().follow_renames(*before);
  now += 48h;

  early.counters().follow_renames(*after);
  EXPECT_EQ(left_after(early, after, 2, "key:both"), 18);
  now += 23h;
  EXPECT_EQ(left_after(late, before, 3, "key:both"), 15);
  EXPECT_EQ(left_after(late, before, 7, "key:late"), 13);
  late.counters().follow_renames(*after);

  now += 2h;
  for (const auto& [subject, left] : {std::pair("key:both", 15), std::pair("key:late", 13)}) {
    EXPECT_EQ(left_after(early, after, 1, subject), left - 1);
    EXPECT_EQ(left_after(late, after, 1, subject), left - 2);
    Host without_the_rename(store, clock);
    EXPECT_EQ(left_after(without_the_rename, after, 1, subject), left - 3);
  }
}

}  // namespace
}  // namespace headgate::test
