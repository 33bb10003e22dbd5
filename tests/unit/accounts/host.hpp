#pragma once

#include <fmt/format.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "accounts/open_account_store.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

namespace headgate {

inline Prefix prefix_of(std::string_view text) { return parse_prefix(text).value(); }

// Its secret is "secret-ID".
inline ApiKey key_named(const std::string& id, const std::string& tier = "free") {
  return {.id = id, .secret_hash = hash_secret("secret-" + id), .tier = tier};
}

inline std::vector<ApiKey> many_keys(std::size_t count, const std::string& tier = "free") {
  std::vector<ApiKey> keys;
  keys.reserve(count);
  for (std::size_t i = 0; i < count; ++i) keys.push_back(key_named(fmt::format("k{}", i), tier));
  return keys;
}

// A daemon's account store with its state folder, and a clock that can be put forward.
class Host {
 public:
  explicit Host(std::optional<RedisPolicy> redis = {}) : policy{.redis = std::move(redis)} {
    start();
  }

  void start() {
    stop();
    database.emplace(folder.path(), policy.redis ? StateDatabase::OnDamage::kTakeFleetCopy
                                                 : StateDatabase::OnDamage::kRefuse);
    account_cache.emplace();
    account_store = open_account_store(policy, *database, *account_cache, [this] { return now(); });
    account_store->start();
  }

  void stop() {
    account_store.reset();
    account_cache.reset();
    database.reset();
  }

  [[nodiscard]] Instant now() const { return system_now() + ahead.load(); }

  // Found by its secret, as a request would.
  [[nodiscard]] std::string tier_of(const std::string& id) const {
    const auto key = account_cache->key_by_secret(hash_secret("secret-" + id));
    return key ? key->tier : "unknown";
  }
  [[nodiscard]] bool learns(const std::string& id, const std::string& tier) const {
    return test::eventually([&] { return tier_of(id) == tier; });
  }
  [[nodiscard]] bool is_banned(std::string_view address) const {
    return account_cache->ban_covering(parse_address(address).value(), now()).has_value();
  }

  void put(const ApiKey& key) const { account_store->put_keys({&key, 1}); }
  void put(const Ban& ban) const { account_store->put_bans({&ban, 1}); }
  void put(const Promotion& promotion) const { account_store->put_promotions({&promotion, 1}); }

  StorePolicy policy;
  std::atomic<Micros> ahead{};
  test::Scratch folder;
  std::optional<StateDatabase> database;
  std::optional<AccountCache> account_cache;
  std::unique_ptr<ManagedAccountStore> account_store;
};

}  // namespace headgate
