#include <gmock/gmock.h>

#include <thread>

#include "accounts/record_batch.hpp"
#include "base/input_error.hpp"
#include "host.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

// These bytes are what users have stored. They must read the same in every release.
TEST(AccountTerms, ReadAsDocumentedAndPassOverWhatIsUnknown) {
  const std::string known =
      "\x01\x00"
      "\x02\x02\xe8\x07"
      "\x04\x0a\x01q\x03"
      "8/s\x08\xe8\x07\x00"
      "\x05\x01\x0e"
      "\x06\x04\x03UTC"s;
  const AccountTerms terms("\x63\x02zz" + known);
  EXPECT_TRUE(terms.suspended);
  EXPECT_EQ(terms.expires_at, Instant(1ms));
  EXPECT_EQ(terms.override_of("q")->count, 8);
  EXPECT_EQ(terms.override_of("q")->period.length, 1ms);
  EXPECT_EQ(terms.cycle_start, std::chrono::year(1970) / 1 / 15);
  EXPECT_EQ(terms.timezone, "UTC");
  EXPECT_EQ(terms.packed(), known);
  EXPECT_EQ(AccountTerms().packed(), "");
  EXPECT_THROW(AccountTerms(known.substr(0, known.size() - 1)), DamagedRecord);
}

TEST(AccountTerms, ARotationShortensEveryOverlapAndTheirNumberIsBounded) {
  const Instant now = system_now();
  ApiKey key = key_named("k");
  for (std::size_t count = 0; count < kMaxOldSecrets; ++count)
    rotate_secret(key, hash_secret(std::to_string(count)), now + 1h, now);
  EXPECT_THROW(rotate_secret(key, hash_secret("new"), now + 1h, now), InputError);
  EXPECT_EQ(end_of_secret(key, hash_secret("secret-k")), now + 1h);
  rotate_secret(key, hash_secret("new"), now, now);
  EXPECT_EQ(end_of_secret(key, hash_secret("0")), now);
  EXPECT_EQ(AccountTerms(key.terms).old_secrets.size(), kMaxOldSecrets);
}

TEST(AccountTerms, AnOldSecretStaysItsKeysAmongManyKeysAndAcrossARestart) {
  Host host;
  host.account_store->put_keys(many_keys(3000));
  host.account_store->update_key("k7", [&](ApiKey& key) {
    rotate_secret(key, hash_secret("new"), host.now() + 1h, host.now());
  });
  host.start();
  EXPECT_EQ(host.account_cache->key_by_secret(hash_secret("new"))->id, "k7");
  EXPECT_EQ(host.account_cache->key_by_secret(hash_secret("secret-k7"))->id, "k7");
  EXPECT_THROW(host.account_store->add_key({"thief", hash_secret("secret-k7")}), KeyConflict);
  host.account_store->remove_key("k7");
  EXPECT_EQ(host.tier_of("k7"), "unknown");
}

TEST(AccountTerms, AnImportUndoesNoChangeThatWasMadeWhileItWasRead) {
  const Host host;
  host.account_store->put_keys(many_keys(2));
  const KeyTable before = host.account_cache->key_snapshot();
  host.account_store->update_key("k0",
                                 [](ApiKey& key) { key.terms = with_suspension(key.terms, true); });
  const auto import = [&](const ApiKey& first, const ApiKey& second) {
    AccountChanges changes{.based_on = before};
    for (const ApiKey* key : {&first, &second}) changes.keys.add(KeyChange::put(*key));
    host.account_store->change(std::move(changes));
  };
  EXPECT_THROW(import(key_named("k0", "pro"), key_named("k1", "pro")), KeyConflict);
  import(key_named("k0"), key_named("k1", "pro"));
  EXPECT_TRUE(AccountTerms(host.account_cache->key_by_id("k0")->terms).suspended);
  EXPECT_EQ(host.tier_of("k1"), "pro");
}

TEST(AccountTerms, HostsThatChangeOneRecordAtOnceLoseNoChange) {
  SKIP_WITHOUT_REDIS();
  constexpr int kChangesEach = 12;
  const test::RedisServer redis;
  const Host a(redis.policy());
  const Host b(redis.policy());
  a.account_store->add_key(key_named("k"));
  const auto add_overrides = [](const Host& host, const std::string& stem) {
    for (int number = 0; number < kChangesEach; ++number) {
      const auto edit = [&](auto& record) {
        AccountTerms terms(record.terms);
        terms.limits.push_back({stem + std::to_string(number)});
        record.terms = terms.packed();
      };
      host.account_store->update_key("k", edit);
      host.account_store->update_tenant("acme", edit);
    }
  };
  std::jthread other([&] { add_overrides(b, "b"); });
  add_overrides(a, "a");
  other.join();
  const auto look = [](const auto& /*record*/) {};
  for (const std::string& terms : {a.account_store->update_key("k", look)->terms,
                                   a.account_store->update_tenant("acme", look).terms})
    EXPECT_EQ(AccountTerms(terms).limits.size(), 2 * kChangesEach);
}

}  // namespace
}  // namespace headgate
