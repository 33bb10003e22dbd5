#include <string>
#include <utility>

#include "config/keywords.hpp"
#include "config/pem.hpp"
#include "config/quantities.hpp"
#include "config/sections.hpp"
#include "config/store_url.hpp"

namespace headgate::config {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kMinStoreMemoryBytes = 64'000;

void read_redis_certificates(const Mapping& keys, const Context& context, RedisPolicy& redis) {
  for (const std::string_view key : {"ca_file", "cert_file", "key_file"}) {
    if (const auto file = keys.find(key); file && !redis.tls)
      file->fail(std::string(key) + " is set, but the URL has no TLS", "start the URL with rediss");
  }
  if (const auto file = keys.find("ca_file")) redis.ca_pem = read_certificates(*file, context);
  const auto certificate = keys.find("cert_file");
  if (!certificate) return keys.forbid({"key_file"}, "needs cert_file");
  // One file may hold both.
  TlsIdentity identity =
      read_tls_identity(*certificate, keys.find("key_file").value_or(*certificate), context);
  redis.certificate_pem = std::move(identity.certificate_pem);
  redis.key_pem = std::move(identity.key_pem);
}

void read_sentinel_login(const Mapping& keys, const Context& context, RedisPolicy& redis) {
  if (redis.topology != RedisPolicy::Topology::kSentinel)
    keys.forbid({"sentinel_password_file"}, "is only for a URL that starts with redis+sentinel");
  const auto file = keys.find("sentinel_password_file");
  if (!file) return keys.forbid({"sentinel_user"}, "needs sentinel_password_file");
  redis.sentinel_password = context.secret(*file);
  if (const auto user = keys.find("sentinel_user")) redis.sentinel_user = user->text();
}

RedisPolicy read_redis(const Value& url, const Mapping& keys, const Context& context) {
  RedisPolicy redis = url.parse(parse_redis_url);
  if (!redis.password.empty()) keys.forbid({"password_file"}, "conflicts with the URL's password");
  if (const auto file = keys.find("password_file")) redis.password = context.secret(*file);
  read_sentinel_login(keys, context, redis);
  read_redis_certificates(keys, context, redis);
  return redis;
}

void read_places(const Mapping& keys, const Context& context, StorePolicy& store) {
  const auto url = keys.find("url");
  if (url && is_memcached_url(url->text())) {
    store.counters = CounterPlace::kMemcached;
    store.memcached = url->parse(parse_memcached_url);
  } else if (url && !url->is_word("memory")) {
    keys.forbid({"keys_url"}, "is not needed: the Redis of store.url holds the keys too");
    store.counters = CounterPlace::kRedis;
    store.redis = read_redis(*url, keys, context);
    return;
  }
  if (const auto keys_url = keys.find("keys_url")) {
    if (keys_url->is_word("memory") || is_memcached_url(keys_url->text())) {
      keys_url->fail("keys_url takes a Redis: keys and bans must be listed, and never be evicted",
                     "without it they stay in this host's state database");
    }
    store.redis = read_redis(*keys_url, keys, context);
  } else if (store.counters == CounterPlace::kMemcached) {
    keys.forbid({"password_file", "sentinel_user", "sentinel_password_file", "ca_file", "cert_file",
                 "key_file"},
                "is for the Redis of keys_url: Memcached is reached without a login or TLS");
  }
}

}  // namespace

StorePolicy read_store(const Value& section, const Context& context) {
  const Mapping keys(
      section, "store",
      {"url", "keys_url", "password_file", "sentinel_user", "sentinel_password_file", "ca_file",
       "cert_file", "key_file", "prefix", "timeout", "on_failure", "max_memory"});
  StorePolicy store;
  read_places(keys, context, store);
  if (const auto prefix = keys.find("prefix")) store.prefix = prefix->name();
  if (const auto timeout = keys.find("timeout")) store.timeout = timeout->duration(1ms, 1min);
  if (const auto on_failure = keys.find("on_failure"))
    store.on_failure = on_failure->choice<OnFailure>(kOnFailureWords);
  if (const auto memory = keys.find("max_memory")) {
    const std::int64_t bytes = memory->parse(parse_size_bytes);
    if (bytes < kMinStoreMemoryBytes) memory->fail("max_memory must be at least 64kB");
    store.max_memory_bytes = bytes;
  }
  return store;
}

}  // namespace headgate::config
