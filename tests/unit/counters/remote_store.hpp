#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <string>

#include "host.hpp"
#include "shared_servers.hpp"
#include "support/memcached_server.hpp"

namespace headgate::test {

// The store that the parameter names: "Redis", "Cluster" or "Memcached", on a controlled clock.
class RemoteStore : public testing::TestWithParam<std::string> {
 public:
  static std::string name_of(const testing::TestParamInfo<std::string>& test) { return test.param; }

 protected:
  void SetUp() override {
    SKIP_WITHOUT_REDIS();
    SKIP_WITHOUT_MEMCACHED();
    store = GetParam() == "Memcached"
                ? memcached_policy({&memcached.emplace(), 1})
                : policy_for(GetParam() == "Redis" ? shared_redis() : shared_cluster());
  }

  Instant now = kStart;
  const Clock clock = [this] { return now += std::chrono::microseconds(1); };
  std::optional<MemcachedServer> memcached;
  StorePolicy store;
};

}  // namespace headgate::test
