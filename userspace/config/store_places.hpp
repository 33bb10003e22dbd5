#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "config/policy.hpp"

// Where things live, as `validate` and `status` name it.
namespace headgate {

inline std::string_view place_of_keys(const StorePolicy& store) {
  if (!store.redis) return "sqlite";
  switch (store.redis->topology) {
    case RedisPolicy::Topology::kSentinel:
      return "redis+sentinel";
    case RedisPolicy::Topology::kCluster:
      return "redis+cluster";
    case RedisPolicy::Topology::kSingle:
      break;
  }
  return "redis";
}

inline std::string_view place_of_counters(const StorePolicy& store) {
  if (store.counters == CounterPlace::kRedis) return place_of_keys(store);
  return store.counters == CounterPlace::kMemory ? "memory" : "memcached";
}

// Takes what those two give.
inline std::string describe_places(std::string_view counters, std::string_view keys) {
  if (counters == keys) return fmt::format("counters, keys and bans in {}", keys);
  return fmt::format("counters in {}, keys and bans in {}", counters,
                     keys == "sqlite" ? "this host's sqlite alone" : keys);
}

}  // namespace headgate
