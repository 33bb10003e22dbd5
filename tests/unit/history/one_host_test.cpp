#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>

#include "host.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;

TEST(History, ARangeTakesWholeDaysAndTheHoursAtItsEnds) {
  Instant now = kFirstHour;
  HistoryHost host(now, {});
  for (int hour = 0; hour < 72; ++hour, now += 1h) {
    host.use({.user = "user:ann", .tier = "free"}, hour);
    host.tick();
  }
  for (const int from : {0, 5, 23, 24, 25}) {
    for (const int to : {26, 47, 48, 49, 72}) {
      const HourRange range{kFirstHour + from * 1h, kFirstHour + to * 1h};
      EXPECT_EQ(host.costs(range), (Costs{{"user:ann//free", (from + to - 1) * (to - from) / 2}}));
    }
  }
}

TEST(History, ALateSettlementGoesIntoTheDayBefore) {
  Instant now = kFirstHour + 24h - 1s;
  HistoryHost host(now, {});
  host.use({.user = "user:ann"}, 10);
  host.restart();
  now += 30min;
  host.use({.user = "user:ann"}, -4, now - 30min);
  host.tick();
  EXPECT_EQ(host.costs({kFirstHour, kFirstHour + 24h}), (Costs{{"user:ann//", 6}}));
  EXPECT_EQ(host.costs({kFirstHour + 24h, kFirstHour + 48h}), Costs{});
}

TEST(History, AChangeOfTierGetsItsOwnRowButNotByTenant) {
  const Instant now = kFirstHour;
  HistoryHost host(now, {});
  host.use({"key:a", "tenant-user:acme/ann", "tenant:acme", "free"}, 1);
  host.use({"key:a", "", "tenant:acme", "pro"}, 2);
  host.use({"key:b", "", "tenant:acme", "pro"}, 4);
  host.use({"key:c", "", "", "pro"}, 8);
  host.tick();
  EXPECT_EQ(host.costs(), (Costs{{"key:a/acme/free", 1},
                                 {"key:a/acme/pro", 2},
                                 {"key:b/acme/pro", 4},
                                 {"key:c//pro", 8}}));
  EXPECT_EQ(host.costs(kAllTime, {.by_tenant = true}),
            (Costs{{"tenant:acme/acme/free pro", 7}, {"key:c//pro", 8}}));
}

TEST(History, InventedCallersAreSummedAndDisplaceNoStoredOnes) {
  Instant now = kFirstHour;
  HistoryHost host(now, {.max_unstored = 1});
  host.accounts.put_keys(std::array{ApiKey{.id = "k", .tenant = "shop"}});
  host.accounts.put_tenant({"acme", "free"});
  host.use({.user = "user:first"});
  host.tick();
  host.use({.user = "user:first"});
  host.use({.user = "user:second"}, 10);
  host.use({.key = "key:invented", .tenant = "tenant:invented"}, 20);
  host.use({.user = "tenant-user:acme/x", .tenant = "tenant:acme"}, 40);
  host.use({.key = "key:k", .user = "tenant-user:shop/x", .tenant = "tenant:shop"}, 80);
  host.tick();
  EXPECT_EQ(
      host.costs(),
      (Costs{{"user:first//", 2}, {"other//", 30}, {"other/acme/", 40}, {"key:k/shop/", 80}}));
  EXPECT_EQ(host.history->health().summed_requests, 4U);

  now += 24h;
  host.use({.user = "user:second"}, 5);
  host.tick();
  EXPECT_EQ(host.costs().at("user:second//"), 5);
}

TEST(History, InventedUnitsShareOneColumn) {
  const Instant now = kFirstHour;
  HistoryHost host(now, {});
  std::string owner;
  UsageOwner{.user = "user:ann"}.pack(owner);
  for (int index = 0; index < 100; ++index) {
    const std::string name = fmt::format("unit{}", index);
    host.listener->on_usage({.owner = owner, .at = now, .units = std::array{UnitAmount{name, 1}}});
  }
  host.tick();
  const auto history =
      history_of_subject({host.history->file(), {}, now, kAllTime}, "user:ann", true);
  const NamedAmounts& units = history.periods.at(kFirstHour).units;
  EXPECT_EQ(units.size(), 65U);
  EXPECT_THAT(units, testing::Contains(testing::Pair("other", 36)));
}

TEST(History, AFullDiskCostsInventedCallersTheirNamesButNoUse) {
  Instant now = kFirstHour;
  constexpr std::int64_t kMaxBytes = 300'000;
  HistoryHost host(now, {.max_disk_bytes = kMaxBytes});
  host.accounts.put_keys(std::array{ApiKey{.id = "k"}});
  std::mt19937_64 random(1);
  for (int day = 0; day < 30; ++day) {
    host.use({.key = "key:k"}, 7);
    for (int user = 0; user < 1000; ++user) host.use({.user = fmt::format("user:{:x}", random())});
    now += 26h;
    host.tick();
    ASSERT_LE(host.history->health().disk_bytes, kMaxBytes);
  }
  host.restart();
  Costs costs = host.costs();
  EXPECT_EQ(costs.extract("key:k//").mapped(), 30 * 7);
  const std::int64_t other = costs.extract("other//").mapped();
  EXPECT_GT(other, 5000);
  EXPECT_GT(costs.size(), 5000U);
  EXPECT_EQ(other + std::ssize(costs), 30'000);
  EXPECT_EQ(host.costs({kFirstHour, kFirstHour + 1h}).at("key:k//"), 7);
  EXPECT_THAT(host.history->catch_up(kAllTime), testing::IsEmpty());
}

TEST(History, DaysOfStoredKeysThatDoNotFitAreReportedAsMissing) {
  Instant now = kFirstHour;
  HistoryHost host(now, {.max_disk_bytes = 150'000});
  std::mt19937_64 random(2);
  std::vector<ApiKey> keys(1000);
  for (ApiKey& key : keys) {
    key.id = fmt::format("{:x}", random());
    key.secret_hash = hash_secret(key.id);
  }
  host.accounts.put_keys(keys);
  for (int day = 0; day < 20; ++day) {
    for (const ApiKey& key : keys) host.use({.key = "key:" + key.id});
    now += 24h;
    host.tick();
  }
  EXPECT_THAT(host.history->catch_up(kAllTime),
              testing::ElementsAre(testing::HasSubstr("max_disk")));
  const HourRange recent{kFirstHour + days(17), kAllTime.to};
  EXPECT_THAT(host.history->catch_up(recent), testing::IsEmpty());
  EXPECT_THAT(host.costs(recent), testing::Each(testing::Pair(testing::_, 3)));
}

TEST(History, HoursAndDaysAreKeptAsLongAsTheyAreTold) {
  Instant now = kFirstHour;
  const HistoryPolicy keep{.keep_hours = days(2), .keep_days = days(5)};
  HistoryHost host(now, keep);
  for (int day = 0; day < 10; ++day, now += 24h) host.use({.user = "user:ann"});
  host.tick();
  EXPECT_EQ(host.costs(), (Costs{{"user:ann//", 5}}));
  EXPECT_EQ(host.costs({kFirstHour + days(8), kFirstHour + days(8) + 1h}).size(), 1U);
  EXPECT_THROW((void)host.costs({kFirstHour + days(7), kFirstHour + days(7) + 1h}), InputError);

  host.history.reset();
  HistoryFile file(host.folder.path());
  const auto segments = [&file] { return file.take_changed(true).size(); };
  ASSERT_EQ(segments(), 10U * 4);
  file.expire(keep, now + days(1000));
  EXPECT_EQ(segments(), 9U * 4) << "a clock that is far ahead costs one day";
  for (int hour = 0; hour < 24; ++hour) file.expire(keep, now);
  EXPECT_EQ(segments(), 5U * 2 + 2 * 2);
}

TEST(History, ADamagedFileIsSetAsideAndANewerOneLeftAlone) {
  const Instant now = kFirstHour;
  HistoryHost host(now, {});
  host.history.reset();
  host.folder.write("history.db", std::string(5000, 'x'));
  host.restart(true);
  host.use({.user = "user:ann"});
  host.tick();
  EXPECT_EQ(host.costs().size(), 1U);
  EXPECT_EQ(std::ranges::count_if(std::filesystem::directory_iterator(host.folder.path()),
                                  [](const auto& entry) {
                                    return entry.path().filename().native().starts_with("damaged-");
                                  }),
            1);

  host.history.reset();
  {
    const sqlite::DatabaseFile file(host.folder.path() / "history.db",
                                    {0x48474849, 1, "", "SELECT 1"});
    sqlite::execute(file.handle(), "PRAGMA user_version = 2");
  }
  EXPECT_THROW(host.restart(true), std::runtime_error);
}

}  // namespace
}  // namespace headgate::test
