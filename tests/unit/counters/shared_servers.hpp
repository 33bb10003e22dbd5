#pragma once

#include "support/redis_server.hpp"

// Started once for all tests, which keep apart by their prefixes.
namespace headgate::test {

inline RedisPolicy shared_redis() {
  static const RedisServer server;
  return server.policy();
}

inline RedisCluster& shared_cluster_nodes() {
  static RedisCluster cluster;
  return cluster;
}

inline RedisPolicy shared_cluster() { return shared_cluster_nodes().policy(); }

}  // namespace headgate::test
