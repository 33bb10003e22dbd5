#include <gmock/gmock.h>

#include <thread>

#include "host.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;
using test::eventually;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Fleet : public testing::Test {
 protected:
  static constexpr const char* kLog = "headgate:1:{registry}:log";

  void SetUp() override {
    SKIP_WITHOUT_REDIS();
    policy = redis.emplace().policy();
  }

  [[nodiscard]] std::int64_t log_length() const { return redis->command({"XLEN", kLog}).integer; }

  [[nodiscard]] std::vector<redis::Reply> parcels() const {
    return redis->command({"KEYS", "*:parcel:*"}).elements;
  }

  static bool in_step(const Host& host) {
    return eventually([&] { return host.account_store->failure().empty(); });
  }
  static bool out_of_step(const Host& host) {
    return eventually([&] { return !host.account_store->failure().empty(); });
  }

  // Enough changes that some host rewrites the log.
  void churn(const Host& host) const {
    const std::vector<Promotion> same(11'000,
                                      {prefix_of("192.0.2.9"), "pro", "a", host.now() + 1h});
    host.account_store->put_promotions(same);
    ASSERT_TRUE(eventually([&] { return log_length() == 1; }));
  }

  static std::size_t backups_of(const Host& host) {
    return std::ranges::count_if(
        std::filesystem::directory_iterator(host.folder.path()),
        [](const auto& file) { return file.path().filename().native().starts_with("state-"); });
  }

  std::optional<test::RedisServer> redis;
  RedisPolicy policy;
};

TEST_F(Fleet, EveryChangeReachesTheOthers) {
  const Host a(policy);
  const Host b(policy);
  EXPECT_EQ(a.account_store->ticket_keys(), b.account_store->ticket_keys());
  EXPECT_EQ(redis->command({"GET", "headgate:format"}).text, "1");

  a.put(Ban{.target = prefix_of("192.0.2.0/24")});
  a.put(Promotion{prefix_of("198.51.100.1"), "pro", "key:k", a.now() + 1h});
  a.account_store->put_tenant({"acme", "pro"});
  a.account_store->add_key(key_named("k"));
  ASSERT_TRUE(b.learns("k", "free"));
  EXPECT_TRUE(b.is_banned("192.0.2.7"));
  EXPECT_TRUE(b.account_cache->is_promoted(prefix_of("198.51.100.1"), b.now()));
  EXPECT_EQ(b.account_cache->tier_of_tenant("acme"), "pro");

  EXPECT_TRUE(b.account_store->remove_bans(prefix_of("192.0.2.0/24")).was_in_force);
  EXPECT_TRUE(b.account_store->remove_key("k"));
  ASSERT_TRUE(a.learns("k", "unknown"));
  EXPECT_FALSE(a.is_banned("192.0.2.7"));
}

TEST_F(Fleet, OfHostsThatAddOneIdAtOnceExactlyOneSucceeds) {
  const Host a(policy);
  const Host b(policy);
  std::atomic<int> added = 0;
  const auto race = [&](const Host& host, const std::string& tier) {
    for (const ApiKey& key : many_keys(100, tier)) {
      try {
        host.account_store->add_key(key);
        ++added;
      } catch (const KeyConflict&) {
        EXPECT_NE(host.tier_of(key.id), tier);
      }
    }
  };
  std::thread other(race, std::cref(b), "b");
  race(a, "a");
  other.join();
  EXPECT_EQ(added, 100);
}

TEST_F(Fleet, AHostThatWasAwayCatchesUpEvenAfterTheLogIsRewritten) {
  const Host a(policy);
  a.account_store->put_keys(many_keys(1000));
  Host b(policy);
  for (const bool rewritten : {false, true}) {
    const std::string revoked = rewritten ? "k1" : "k2";
    b.stop();
    a.account_store->remove_key(revoked);
    a.put(key_named("k3", revoked));
    if (rewritten) churn(a);
    b.start();
    EXPECT_EQ(b.tier_of(revoked), "unknown");
    EXPECT_EQ(b.tier_of("k3"), revoked);
  }
  EXPECT_EQ(Host(policy).account_cache->sizes().keys, 998);
  EXPECT_TRUE(eventually([&] { return parcels().size() == 1; })) << "only the checkpoint's is left";
}

TEST_F(Fleet, AHostAwayForMonthsBringsNoRevokedKeyBack) {
  Host a(policy);
  a.account_store->put_keys(many_keys(2));
  Host b(policy);
  b.stop();
  a.account_store->remove_key("k0");
  a.ahead = b.ahead = std::chrono::days(100);
  a.start();
  churn(a);
  b.start();
  EXPECT_EQ(b.tier_of("k0"), "unknown");
  EXPECT_EQ(b.tier_of("k1"), "free");
  EXPECT_EQ(Host(policy).tier_of("k0"), "unknown");
}

TEST_F(Fleet, WithoutRedisTheCopyHoldsAndChangesFailLoudly) {
  Host a(policy);
  a.put(key_named("k", "pro"));
  a.put(Ban{.target = prefix_of("192.0.2.1")});
  redis->kill();
  a.start();
  EXPECT_THAT(a.account_store->failure(), HasSubstr("Connection refused"));
  EXPECT_THAT([&] { a.put(key_named("k", "free")); },
              ThrowsMessage<StoreUnavailable>(HasSubstr("nothing was stored")));
  EXPECT_THROW(a.account_store->put_tenant({"acme", "pro"}), StoreUnavailable);
  EXPECT_EQ(a.tier_of("k"), "pro");
  EXPECT_TRUE(a.is_banned("192.0.2.1"));
}

TEST_F(Fleet, ABanEarnedDuringAnOutageHoldsHereAndSpreadsLater) {
  Host a(policy);
  const Host b(policy);
  for (const bool restarts : {false, true}) {
    const std::string address = restarts ? "192.0.2.1" : "192.0.2.2";
    redis->command({"SAVE"});
    redis->kill();
    a.put(Ban{.target = prefix_of(address), .automatic = true, .expires_at = a.now() + 1h});
    EXPECT_TRUE(a.is_banned(address));
    if (restarts) a.start();
    redis->restart();
    EXPECT_TRUE(eventually([&] { return b.is_banned(address); }));
  }
}

TEST_F(Fleet, AnOperatorsBanAndUnbanDuringAnOutageHoldHereAndSpreadLater) {
  Host a(policy);
  const Host b(policy);
  for (const bool restarts : {false, true}) {
    const std::string added = restarts ? "192.0.2.1" : "192.0.2.2";
    const std::vector<Ban> lifted{{.target = prefix_of("198.51.100.1")}};
    ASSERT_TRUE(in_step(a));
    EXPECT_EQ(a.account_store->put_bans(lifted), Reach::kEveryHost);
    ASSERT_TRUE(eventually([&] { return b.is_banned("198.51.100.1"); }));
    redis->command({"SAVE"});
    redis->kill();
    EXPECT_EQ(a.account_store->put_bans(std::vector{Ban{.target = prefix_of(added)}}),
              Reach::kThisHost);
    EXPECT_EQ(a.account_store->remove_bans(lifted[0].target).reach, Reach::kThisHost);
    if (restarts) a.start();
    EXPECT_TRUE(a.is_banned(added));
    EXPECT_FALSE(a.is_banned("198.51.100.1"));
    redis->restart();
    EXPECT_TRUE(eventually([&] { return b.is_banned(added) && !b.is_banned("198.51.100.1"); }));
  }
}

TEST_F(Fleet, ABanThatSpreadsLateShortensNoneAndIsShortenedByNone) {
  Host cut_off(policy);
  const Host other(policy);
  const Ban lasting{.target = prefix_of("192.0.2.1")};
  const Ban own_lasting{.target = prefix_of("192.0.2.2")};
  const auto brief = [&](Ban ban) {
    ban.expires_at = other.now() + 1min;
    return ban;
  };
  cut_off.policy.redis->hosts[0].port = test::unused_port();
  cut_off.start();
  other.put(lasting);
  cut_off.put(brief(lasting));
  cut_off.put(own_lasting);
  other.put(brief(own_lasting));

  cut_off.policy.redis = policy;
  cut_off.start();
  cut_off.put(key_named("afterwards"));
  ASSERT_TRUE(other.learns("afterwards", "free"));
  for (const Host* host : {&other, static_cast<const Host*>(&cut_off)})
    EXPECT_EQ(host->account_cache->bans(other.now() + 1h).size(), 2);
}

TEST_F(Fleet, ATierIsPromotedForAsLongAsSomeHostNamesIt) {
  using Tiers = std::vector<std::string>;
  Host edge(policy);
  Host other(policy);
  const std::uint64_t version = other.account_cache->promoted_tiers_version();
  edge.account_store->announce_promoted_tiers({"pro", "gold"});
  ASSERT_TRUE(
      eventually([&] { return other.account_cache->promoted_tiers() == Tiers{"gold", "pro"}; }));
  EXPECT_GT(other.account_cache->promoted_tiers_version(), version);

  edge.account_store->announce_promoted_tiers({"pro"});
  edge.ahead = other.ahead = 7h;
  EXPECT_TRUE(eventually([&] { return other.account_cache->promoted_tiers() == Tiers{"pro"}; }));
}

TEST_F(Fleet, HostsThatFirstStartWithoutRedisAgreeOnTicketKeysLater) {
  redis->kill();
  const Host a(policy);
  const Host b(policy);
  const SecretHash used_by_b = b.account_store->ticket_keys().at(0);
  redis->restart();
  ASSERT_TRUE(eventually([&] {
    return a.account_store->ticket_keys().size() == 2 &&
           a.account_store->ticket_keys() == b.account_store->ticket_keys();
  }));
  EXPECT_THAT(a.account_store->ticket_keys(), testing::Contains(used_by_b));
}

TEST_F(Fleet, AnEmptyRedisIsRefilledAndAStaleHostDoesNotWin) {
  Host current(policy);
  current.account_store->put_keys(many_keys(1000));
  Host stale(policy);
  stale.stop();
  current.account_store->remove_key("k1");
  current.put(key_named("k2", "pro"));
  current.stop();

  redis->restart();
  stale.start();
  current.start();
  EXPECT_EQ(current.tier_of("k1"), "unknown");
  EXPECT_TRUE(stale.learns("k1", "unknown"));
  EXPECT_EQ(stale.tier_of("k2"), "pro");
  const Host fresh(policy);
  EXPECT_EQ(fresh.account_cache->sizes().keys, 999);
  EXPECT_EQ(fresh.account_store->ticket_keys(), current.account_store->ticket_keys());
}

TEST_F(Fleet, ARedisThatWentBackInTimeLosesNoChange) {
  Host a(policy);
  a.put(key_named("revoked"));
  Host b(policy);
  b.stop();
  redis->command({"SAVE"});
  a.account_store->remove_key("revoked");
  a.stop();

  // The sequence number of the removal now goes to another change.
  redis->restart();
  b.start();
  b.put(key_named("later"));
  a.start();
  EXPECT_EQ(a.tier_of("later"), "free");
  EXPECT_TRUE(b.learns("revoked", "unknown"));
}

TEST_F(Fleet, AnEvictedParcelIsWrittenAgain) {
  const Host a(policy);
  a.account_store->put_keys(many_keys(1000));
  redis->command({"DEL", parcels().at(0).text});
  const Host fresh(policy);
  EXPECT_TRUE(fresh.learns("k999", "free"));
}

TEST_F(Fleet, AnImportThatFillsRedisLeavesNothing) {
  const Host a(policy);
  const std::string info = redis->command({"INFO", "memory"}).text;
  const auto used = std::stoll(info.substr(info.find("used_memory:") + 12));
  redis->command({"CONFIG", "SET", "maxmemory", std::to_string(used + 500'000)});
  EXPECT_THAT([&] { a.account_store->put_keys(many_keys(20'000)); },
              ThrowsMessage<StoreUnavailable>(HasSubstr("OOM")));
  EXPECT_THAT(parcels(), testing::IsEmpty());
  redis->command({"CONFIG", "SET", "maxmemory", "1"});
  EXPECT_THROW(a.put(key_named("small")), StoreUnavailable);
  EXPECT_EQ(a.account_cache->sizes().keys, 0);
  EXPECT_EQ(Host(policy).account_cache->sizes().keys, 0);
}

TEST_F(Fleet, AHostWithKeysOfItsOwnAddsThemAndOverridesNothing) {
  const Host member(policy);
  member.put(key_named("both", "fleet"));
  member.put(key_named("renamed", "fleet"));

  Host newcomer;
  newcomer.put(key_named("both", "own"));
  newcomer.put(key_named("mine", "own"));
  newcomer.put(ApiKey{.id = "old-name", .secret_hash = key_named("renamed").secret_hash});
  newcomer.policy.redis = policy;
  newcomer.start();
  EXPECT_THAT(newcomer.account_store->failure(), HasSubstr("another fleet"));
  EXPECT_THAT(newcomer.account_store->join(OwnRecords::kMerge, [] {}).value(),
              testing::ElementsAre(HasSubstr(R"(key "both", key "old-name")")));

  ASSERT_TRUE(member.learns("mine", "own"));
  for (const Host* host : {&member, static_cast<const Host*>(&newcomer)}) {
    EXPECT_EQ(host->tier_of("both"), "fleet");
    EXPECT_EQ(host->tier_of("renamed"), "fleet");
    EXPECT_EQ(host->account_cache->sizes().keys, 3);
  }
  newcomer.start();
  EXPECT_EQ(backups_of(newcomer), 1);
}

TEST_F(Fleet, AnotherPrefixIsAnotherFleet) {
  Host host(policy);
  host.put(key_named("staging"));
  host.policy.prefix = "production";
  host.start();
  EXPECT_EQ(host.tier_of("staging"), "unknown");
  EXPECT_EQ(backups_of(host), 1);
  host.policy.prefix = "headgate";
  host.start();
  EXPECT_EQ(host.tier_of("staging"), "free");
}

TEST_F(Fleet, ANewerLayoutIsRefusedAndLeftUntouched) {
  const Host running(policy);
  redis->command({"SET", "headgate:format", "2"});
  const auto length = log_length();
  EXPECT_THAT([&] { const Host starting(policy); },
              ThrowsMessage<StoreUnavailable>(HasSubstr("says format \"2\"")));
  EXPECT_THROW(running.account_store->put_keys(many_keys(1000)), StoreUnavailable);
  EXPECT_THROW(running.put(key_named("k")), StoreUnavailable);
  EXPECT_TRUE(out_of_step(running));
  EXPECT_EQ(log_length(), length);
  EXPECT_EQ(redis->command({"DBSIZE"}).integer, 2);
  redis->command({"SET", "headgate:format", "1"});
  EXPECT_TRUE(in_step(running));
}

TEST_F(Fleet, NoThreadRunsBeforeStart) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  const test::Scratch folder;
  StateDatabase database(folder.path());
  AccountCache account_cache;
  const auto account_store =
      open_account_store({.redis = policy}, database, account_cache, system_now);
  EXPECT_LE(threads(), before);
  EXPECT_THAT(account_store->ticket_keys(), testing::SizeIs(1));
}

}  // namespace
}  // namespace headgate
