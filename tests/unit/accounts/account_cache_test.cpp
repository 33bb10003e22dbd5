#include <gmock/gmock.h>

#include <map>
#include <random>
#include <thread>

#include "host.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;
constexpr Instant kNoon{1'800'000'000s};

TEST(HashSecret, IsSha256) {
  EXPECT_EQ(fmt::format("{:02x}", fmt::join(hash_secret("abc"), "")),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(AccountCache, KeysAgreeWithAPlainMapThroughRandomChanges) {
  std::mt19937 random(7);
  AccountCache account_cache;
  std::map<std::string, ApiKey> model;
  std::vector<SecretHash> former_secrets;
  for (int round = 0; round < 40; ++round) {
    std::vector<ApiKey> keys(round % 4 == 0 ? 1500 : random() % 5);
    std::vector<KeyChange> changes;
    for (ApiKey& key : keys) {
      key = {.id = fmt::format("k{}", random() % 3000),
             .secret_hash = hash_secret(std::to_string(random())),
             .tier = std::to_string(round),
             .tenant = std::string(random() % 3, 't')};
      changes.push_back(KeyChange::put(key));
      changes.back().removed = random() % 3 == 0;
      if (const auto old = model.extract(key.id))
        former_secrets.push_back(old.mapped().secret_hash);
      if (!changes.back().removed) model[key.id] = key;
    }
    account_cache.change_keys(changes);
    ASSERT_EQ(account_cache.sizes().keys, model.size());
    if (round % 3 != 0) continue;

    auto expected = model.begin();
    for (auto page = account_cache.keys("", 97); !page.empty();
         page = account_cache.keys(page.back().id, 97))
      for (const ApiKey& key : page) {
        const ApiKey& want = expected++->second;
        ASSERT_EQ(std::tie(key.id, key.tier, key.tenant),
                  std::tie(want.id, want.tier, want.tenant));
        ASSERT_EQ(account_cache.key_by_secret(want.secret_hash).value().id, want.id);
        ASSERT_EQ(account_cache.key_by_id(want.id).value().secret_hash, want.secret_hash);
      }
    ASSERT_EQ(expected, model.end());
    for (const SecretHash& secret : former_secrets)
      ASSERT_FALSE(account_cache.key_by_secret(secret));
  }
}

TEST(AccountCache, ReadersSeeAnImportWholeOrNotAtAll) {
  AccountCache account_cache;
  account_cache.put_keys(many_keys(3000, "0"));
  std::atomic<int> torn = 0;
  const auto read = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::string first = account_cache.key_by_id("k0")->tier;
      if (account_cache.key_by_secret(hash_secret("secret-k999"))->tier < first) ++torn;
      (void)account_cache.ban_covering(Address::from_ipv4(1), kNoon);
    }
  };
  {
    const std::jthread one(read);
    const std::jthread two(read);
    for (int round = 1; round < 6; ++round) {
      account_cache.put_keys(many_keys(3000, std::to_string(round)));
      account_cache.put_bans(std::vector<Ban>{{.target = {Address::from_ipv4(round)}}});
    }
  }
  EXPECT_EQ(torn, 0);
}

TEST(AccountCache, TheLongestLastingBanCoversAnAddress) {
  AccountCache account_cache;
  account_cache.put_bans(std::vector<Ban>{
      {.target = prefix_of("192.0.2.0/24"), .reason = "wide", .expires_at = kNoon + 2h},
      {.target = prefix_of("192.0.2.1"), .reason = "short", .expires_at = kNoon + 1h},
      {.target = prefix_of("192.0.2.1"),
       .automatic = true,
       .reason = "long",
       .expires_at = kNoon + 3h},
      {.target = prefix_of("::/0"), .reason = "ipv6"}});
  const auto reason = [&](std::string_view address, Micros later) {
    const auto ban = account_cache.ban_covering(parse_address(address).value(), kNoon + later);
    return ban ? ban->reason : "none";
  };
  EXPECT_EQ(reason("192.0.2.1", 0h), "long");
  EXPECT_EQ(reason("192.0.2.2", 2h - 1us), "wide");
  EXPECT_EQ(reason("192.0.2.2", 2h), "none");
  EXPECT_EQ(reason("192.0.3.1", 0h), "none") << "an IPv6 prefix covers no IPv4 address";
  EXPECT_EQ(reason("2001:db8::1", 100000h), "ipv6");
  EXPECT_EQ(account_cache.bans_on(prefix_of("192.0.2.1"), kNoon).size(), 2);
  account_cache.remove_ban(prefix_of("192.0.2.1"), true);
  EXPECT_EQ(reason("192.0.2.1", 0h), "wide");
  EXPECT_EQ(account_cache.bans(kNoon + 1h).size(), 2);
  EXPECT_EQ(account_cache.totals(kNoon + 2h).bans, 1);
}

TEST(AccountCache, PromotionsAreKeptByClientAndCallerAndWatched) {
  AccountCache account_cache;
  const Prefix office = prefix_of("192.0.2.1");
  const Prefix home = prefix_of("2001:db8::/64");
  std::vector<Prefix> told;
  account_cache.watch([&](std::span<const Prefix> changed) {
    told.insert(told.end(), changed.begin(), changed.end());
    EXPECT_FALSE(account_cache.promotions(kNoon).empty()) << "a watcher may read";
  });
  account_cache.put_promotions(std::vector<Promotion>{{office, "pro", "key:a", kNoon + 1h},
                                                      {office, "pro", "key:b", kNoon + 2h},
                                                      {home, "pro", "key:a", kNoon + 1h},
                                                      {home, "gold", "key:a", kNoon + 3h}});
  EXPECT_EQ(account_cache.promotions_of("key:a", kNoon).size(), 2);
  EXPECT_EQ(account_cache.promotions_at(home, kNoon).at(0).tier, "gold");
  EXPECT_TRUE(account_cache.is_promoted(office, kNoon + 1h));
  EXPECT_FALSE(account_cache.is_promoted(office, kNoon + 2h));
  account_cache.forget_expired(kNoon + 2h);
  EXPECT_EQ(account_cache.sizes().promotions, 1);
  EXPECT_THAT(told, testing::ElementsAre(office, office, home, home));
}

}  // namespace
}  // namespace headgate
