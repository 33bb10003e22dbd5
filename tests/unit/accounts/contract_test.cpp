#include <gmock/gmock.h>

#include <thread>

#include "base/input_error.hpp"
#include "host.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;

class AnyAccountStore : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Sqlite") {
      host.emplace();
      return;
    }
    SKIP_WITHOUT_REDIS();
    host.emplace(server.emplace().policy());
  }

  std::optional<test::RedisServer> server;
  std::optional<Host> host;
};

INSTANTIATE_TEST_SUITE_P(In, AnyAccountStore, testing::Values("Sqlite", "Redis"),
                         [](const auto& store) { return store.param; });

TEST_P(AnyAccountStore, KeepsEverythingAcrossARestart) {
  const std::string odd("a:{b}\0'\n\xff", 9);
  const Instant now = host->now();
  host->account_store->add_key({odd, hash_secret("s"), "", odd, now});
  host->account_store->put_tenant({odd, "pro"});
  host->put(Ban{.target = prefix_of("2001:db8::/32"), .reason = odd, .expires_at = now + 1h});
  host->put(Promotion{prefix_of("192.0.2.1"), "pro", odd, now + 1h});
  const auto ticket_keys = host->account_store->ticket_keys();

  host->start();
  const ApiKey key = host->account_cache->key_by_secret(hash_secret("s")).value();
  EXPECT_EQ(std::tie(key.id, key.tier, key.tenant, key.created_at), std::tuple(odd, "", odd, now));
  EXPECT_EQ(host->account_cache->tier_of_tenant(odd), "pro");
  EXPECT_EQ(host->account_cache->bans(now).at(0).reason, odd);
  EXPECT_EQ(host->account_cache->bans(now).at(0).expires_at, now + 1h);
  EXPECT_EQ(host->account_cache->promotions_of(odd, now).size(), 1);
  EXPECT_THAT(ticket_keys, testing::SizeIs(1));
  EXPECT_EQ(host->account_store->ticket_keys(), ticket_keys);
}

TEST_P(AnyAccountStore, RemovalsSayWhetherThereWasOneAndLast) {
  const Prefix target = prefix_of("192.0.2.1");
  host->put(key_named("a"));
  host->account_store->put_tenant({"acme", "pro"});
  host->put(Ban{.target = target});
  host->put(Ban{.target = target, .automatic = true, .expires_at = host->now() + 1h});
  for (const bool first_time : {true, false}) {
    EXPECT_EQ(host->account_store->remove_key("a"), first_time);
    EXPECT_EQ(host->account_store->remove_tenant("acme"), first_time);
    EXPECT_EQ(host->account_store->remove_bans(target).was_in_force, first_time);
    EXPECT_FALSE(host->is_banned("192.0.2.1"));
    host->start();
  }
  host->account_store->add_key(key_named("a", "pro"));
  EXPECT_EQ(host->tier_of("a"), "pro");
}

TEST_P(AnyAccountStore, APromotionEndsWithItsKeyOrItsKeysTier) {
  for (const std::string id : {"removed", "revoked", "moved", "same"}) {
    host->put(key_named(id, "pro"));
    host->put(Promotion{prefix_of("192.0.2.1"), "pro", "key:" + id, host->now() + 1h});
  }
  host->account_store->remove_key("removed");
  AccountChanges import;
  import.keys.add({.id = "revoked", .removed = true});
  import.keys.add(KeyChange::put(key_named("moved", "free")));
  import.keys.add(KeyChange::put(key_named("same", "pro")));
  host->account_store->change(std::move(import));
  for (int starts = 0; starts < 2; ++starts) {
    EXPECT_THAT(host->account_cache->promotions(host->now()),
                testing::ElementsAre(testing::Field(&Promotion::caller, "key:same")));
    host->start();
  }
}

TEST_P(AnyAccountStore, AConflictStoresNothing) {
  const auto with_secret_of = [](const std::string& id, const std::string& other) {
    return ApiKey{.id = id, .secret_hash = key_named(other).secret_hash, .tier = id};
  };
  host->account_store->put_keys(std::vector{key_named("a"), key_named("b")});
  EXPECT_THROW(host->account_store->add_key(with_secret_of("a", "new")), KeyConflict);
  EXPECT_THROW(host->account_store->add_key(with_secret_of("new", "a")), KeyConflict);
  for (const ApiKey& bad :
       {with_secret_of("new", "a"), with_secret_of("new", "k5"), with_secret_of("k5", "new")}) {
    std::vector<ApiKey> keys = many_keys(500);
    keys.push_back(bad);
    EXPECT_THROW(host->account_store->put_keys(keys), KeyConflict);
  }
  EXPECT_THROW(host->put(key_named(std::string(kMaxRecordTextBytes + 1, 'x'))), InputError);
  host->start();
  EXPECT_EQ(host->account_cache->sizes().keys, 2);

  host->account_store->put_keys(std::vector{with_secret_of("a", "b"), with_secret_of("b", "a")});
  EXPECT_EQ(host->tier_of("a"), "b") << "two keys may trade secrets in one change";
}

TEST_P(AnyAccountStore, ForgetsWhatHasExpired) {
  const Instant now = host->now();
  const Prefix target = prefix_of("192.0.2.1");
  host->put(Ban{.target = prefix_of("192.0.2.2"), .expires_at = now + 1min});
  host->put(Promotion{target, "pro", "key:a", now + 1min});
  host->put(
      Ban{.target = target, .automatic = true, .expires_at = now + 1min, .forget_at = now + 1h});

  host->ahead = 2min;
  host->start();
  EXPECT_FALSE(host->is_banned("192.0.2.1"));
  EXPECT_TRUE(host->account_cache->last_automatic_ban(target, host->now()));
  EXPECT_EQ(host->account_cache->sizes().manual_bans + host->account_cache->sizes().promotions, 0);

  host->ahead = std::chrono::days(98);
  host->put(key_named("a"));
  EXPECT_TRUE(test::eventually([&] {
    int rows = 0;
    host->database->read_records([&](const Record&) { ++rows; });
    return rows == 2 &&
           host->account_cache->sizes().automatic_bans == 0;  // the key and the ticket key
  }));
}

TEST_P(AnyAccountStore, AClockThatIsADayAheadForAWhileLosesNothing) {
  const Instant now = host->now();
  host->put(Ban{.target = prefix_of("192.0.2.1"), .expires_at = now + 12h});
  host->put(Ban{.target = prefix_of("192.0.2.2"), .automatic = true, .expires_at = now + 12h});
  host->put(Promotion{prefix_of("192.0.2.3"), "pro", "key:a", now + 1h});
  for (const bool starts_meanwhile : {false, true}) {
    host->ahead = 24h;
    if (starts_meanwhile) host->start();
    ASSERT_TRUE(test::eventually([&] {
      host->account_store->tick();
      return host->account_cache->sizes().manual_bans == 0;
    }));
    host->ahead = 0h;
    EXPECT_TRUE(test::eventually([&] {
      host->account_store->tick();
      return host->is_banned("192.0.2.1") && host->is_banned("192.0.2.2") &&
             host->account_cache->is_promoted(prefix_of("192.0.2.3"), now);
    }));
  }
}

TEST_P(AnyAccountStore, BansGoOnWhileAnImportIsBeingStored) {
  const auto import_has_begun = [&] {
    if (!server) return host->database->staged_block_after(0).has_value();
    return !server->command({"KEYS", "*:parcels"}).elements.empty();
  };
  std::atomic<bool> imported = false;
  const std::jthread import([&] {
    host->account_store->put_keys(many_keys(40'000));
    imported = true;
  });
  while (!imported && !import_has_begun()) std::this_thread::sleep_for(1ms);
  EXPECT_EQ(host->account_store->put_bans(std::vector{Ban{.target = prefix_of("192.0.2.1")}}),
            Reach::kEveryHost);
  ASSERT_TRUE(test::eventually([&] { return imported.load(); }));
  host->start();
  EXPECT_TRUE(host->is_banned("192.0.2.1"));
  EXPECT_EQ(host->account_cache->sizes().keys, 40'000);
}

TEST_P(AnyAccountStore, AChangeCountsEvenIfTheClockWentBack) {
  host->ahead = 1h;
  host->put(key_named("a", "pro"));
  host->ahead = 0h;
  host->start();
  host->put(key_named("a", "free"));
  EXPECT_EQ(host->tier_of("a"), "free");
}

TEST(LocalAccountStore, RefusesMoreBansThanItsLimitAndKeepsRoomForManualOnes) {
  Host host;
  std::vector<Ban> bans;
  for (std::uint32_t i = 0; i <= kMaxAutomaticBans; ++i)
    bans.push_back({.target = {Address::from_ipv4(i)}, .automatic = true});
  host.account_cache->put_bans(std::span(bans).first(kMaxAutomaticBans));
  EXPECT_THROW(host.put(bans.back()), AccountStoreFull);
  EXPECT_NO_THROW(host.put(bans.front())) << "a replacement needs no room";
  host.put(Ban{.target = prefix_of("192.0.2.1")});
  EXPECT_TRUE(host.is_banned("192.0.2.1"));
}

}  // namespace
}  // namespace headgate
