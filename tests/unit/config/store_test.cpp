#include <gmock/gmock.h>

#include "config/load_policy.hpp"
#include "config/store_places.hpp"
#include "support/inputs.hpp"

namespace headgate {
namespace {

StorePolicy store_of(const std::string& keys) {
  return parse_policy("store: {" + keys + "}").policy->store;
}

TEST(Store, CountersAndKeysHaveTheirOwnPlaces) {
  const std::array<std::array<const char*, 3>, 5> cases{{
      {"url: memory", "memory", "sqlite"},
      {"url: 'redis+cluster://a'", "redis+cluster", "redis+cluster"},
      {"url: 'memcached://a'", "memcached", "sqlite"},
      {"url: 'memcached://a', keys_url: 'redis://b'", "memcached", "redis"},
      {"keys_url: 'redis://b'", "memory", "redis"},
  }};
  for (const auto& [keys, counters_place, keys_place] : cases) {
    EXPECT_EQ(place_of_counters(store_of(keys)), counters_place) << keys;
    EXPECT_EQ(place_of_keys(store_of(keys)), keys_place) << keys;
  }
}

TEST(Store, MemcachedsServersAreSpeltAlike) {
  EXPECT_EQ(store_of("url: 'Memcached://Cache, [2001:DB8:0::1]:7/'").memcached,
            (std::vector<HostPort>{{"cache", 11211}, {"2001:db8::1", 7}}));
}

TEST(Store, ASocketIsNamedAsOtherClientsNameIt) {
  EXPECT_TRUE(store_of("url: 'unix:///run/redis@a/s'").redis ==
              (RedisPolicy{.hosts = {{"/run/redis@a/s", 0}}}));
  EXPECT_TRUE(
      store_of("url: 'redis+unix://me:pw@/run/s?db=2'").redis ==
      (RedisPolicy{.hosts = {{"/run/s", 0}}, .database = 2, .user = "me", .password = "pw"}));
}

TEST(Store, WhatCannotWorkIsRefusedWithItsReason) {
  const std::pair<std::string, const char*> cases[] = {
      {"url: 'memcached://me:opensesame@a'", "SASL"},
      {"url: 'memcacheds://a'", "without TLS"},
      {"url: 'memcached://a/1'", "no databases"},
      {"url: 'memcached://a,A:11211'", "twice"},
      {"url: 'memcached://'", "memcached://10.0.0.5:11211"},
      {"url: 'memcached://a', password_file: p", "without a login"},
      {"keys_url: 'memcached://a'", "never be evicted"},
      {"url: 'redis://a', keys_url: 'redis://b'", "holds the keys too"},
      {"keys_url: 'redis://me:opensesame@b/x'", "not a number"},
      {"url: 'unix://run/s'", "three slashes"},
      {"url: 'unix:///" + std::string(107, 's') + "'", "107 bytes"},
      {"url: 'redis://a', sentinel_password_file: p", "redis+sentinel"},
      {"url: 'redis+sentinel://a/m', sentinel_user: u", "needs sentinel_password_file"},
      {"url: 'redis://a', cert_file: c", "no TLS"},
      {"url: 'rediss://a', key_file: k", "needs cert_file"}};
  for (const auto& each : cases) {
    const std::string error = test::input_error_of([&] { store_of(each.first); });
    EXPECT_THAT(error, testing::HasSubstr(each.second));
    EXPECT_THAT(error, testing::Not(testing::HasSubstr("opensesame")));
  }
}

}  // namespace
}  // namespace headgate
