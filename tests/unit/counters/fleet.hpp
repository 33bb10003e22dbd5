#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "host.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

namespace headgate::test {

inline constexpr std::array kQuotaAlgorithms{Algorithm::kTokenBucket, Algorithm::kLeakyBucket,
                                             Algorithm::kFixedWindow, Algorithm::kSlidingWindow,
                                             Algorithm::kSlidingLog};

// Two hosts on a Redis of their own and a controlled clock. `host` has a state database.
class Fleet : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REDIS();
    policy = policy_for(server.emplace().policy());
    restart(policy);
    other.emplace(policy, clock());
  }

  Clock clock() {
    return [this] { return now += tick; };
  }
  // Without saving, as after a crash.
  void start(const StorePolicy& store) {
    host.reset();
    database.reset();
    host.emplace(store, clock(), &database.emplace(scratch.path()));
  }
  void restart(const StorePolicy& store) {
    if (host) host->counters().save();
    start(store);
  }

  // Redis is down while it is out of memory, which begins and ends at a known moment.
  void begin_outage() { server->command({"CONFIG", "SET", "maxmemory", "1"}); }
  void end_outage() {
    server->command({"CONFIG", "SET", "maxmemory", "0"});
    ASSERT_TRUE(host->eventually([this] {
      const CountersHealth health = host->counters().health();
      return health.up && health.backlog == 0;
    }));
  }
  void lose_data() { server->command({"FLUSHALL"}); }
  // As a host sees it that knows nothing.
  std::int64_t left_in_redis(const Limit& limit, const std::string& subject = "key:k") {
    return Host(policy, clock()).peek(limit, subject).remaining;
  }

  Instant now = kStart;
  Micros tick{1};  // each reading is later than the last, as on a real clock
  std::optional<RedisServer> server;
  StorePolicy policy;
  Scratch scratch;
  std::optional<StateDatabase> database;
  std::optional<Host> host;
  std::optional<Host> other;
};

}  // namespace headgate::test
