#include "daemon/reload_check.hpp"

#include <fmt/format.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

namespace headgate {
namespace {

// The passwords and the certificates are taken up while running.
std::optional<RedisPolicy> without_credentials(std::optional<RedisPolicy> redis) {
  if (!redis) return redis;
  redis->password = redis->sentinel_password = "";
  redis->ca_pem = redis->certificate_pem = redis->key_pem = "";
  return redis;
}

}  // namespace

void check_reloadable(const Policy& running, const Policy& next) {
  std::vector<std::string_view> changed;
  const auto compare = [&](std::string_view key, const auto& before, const auto& after) {
    if (before != after) changed.push_back(key);
  };
  compare("api.listen", running.api.listen, next.api.listen);
  compare("api.grpc_listen", running.api.grpc_listen, next.api.grpc_listen);
  compare("api.metrics_listen", running.api.metrics_listen, next.api.metrics_listen);
  compare("api.threads", running.api.threads, next.api.threads);
  compare("api.tls", running.api.tls.has_value(), next.api.tls.has_value());
  compare("admin.listen", running.admin.listen, next.admin.listen);
  compare("admin.tls", running.admin.tls.has_value(), next.admin.tls.has_value());
  const auto places = [](const StorePolicy& store) {
    return std::tuple(store.counters, store.memcached, without_credentials(store.redis));
  };
  const bool only_keys_moved = running.store.counters != CounterPlace::kRedis &&
                               running.store.counters == next.store.counters &&
                               running.store.memcached == next.store.memcached;
  compare(only_keys_moved ? "store.keys_url" : "store.url", places(running.store),
          places(next.store));
  compare("store.prefix", running.store.prefix, next.store.prefix);
  compare("store.timeout", running.store.timeout, next.store.timeout);
  compare("store.max_memory", running.store.max_memory_bytes, next.store.max_memory_bytes);
  if (changed.empty()) return;
  throw InputError(fmt::format("a reload cannot change {}", fmt::join(changed, ", ")),
                   "restart the daemon; the edge goes on filtering meanwhile");
}

}  // namespace headgate
