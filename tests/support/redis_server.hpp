#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/policy.hpp"
#include "support/scratch.hpp"
#include "transport/redis/client.hpp"

// Skips the test where redis-server is not installed. Under CI=true it fails instead.
#define SKIP_WITHOUT_REDIS() \
  if (!::headgate::test::have_redis()) GTEST_SKIP() << "redis-server is not installed"

namespace headgate::test {

bool have_program(const std::string& name);
inline bool have_redis() { return have_program("redis-server"); }

// Polls for up to ten seconds, for what another thread or process does in its own time.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

// A loopback port that nothing listens on, and that no outgoing connection will be given.
std::uint16_t unused_port();

// A real server on loopback, which answers when the constructor returns and is killed with this
// object or the test process. It saves nothing unless told to SAVE.
class RedisServer {
 public:
  enum class Mode : std::uint8_t { kServer, kSentinel };

  // `config` holds further lines of redis.conf.
  explicit RedisServer(const std::string& config = {}, Mode mode = Mode::kServer);
  ~RedisServer();

  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] RedisPolicy policy() const;

  // On a new connection, as the default user, and blocking.
  redis::Reply command(const std::vector<std::string>& words) const;

  // Its sockets stay open, and the kernel goes on accepting connections.
  void pause() const;
  void resume() const;
  void kill();
  // On the same port.
  void restart();

 private:
  Scratch folder_;
  Mode mode_;
  std::uint16_t port_;
  pid_t pid_ = 0;
};

// Primaries that share the slots evenly. Redis takes two seconds to declare it ready.
class RedisCluster {
 public:
  explicit RedisCluster(std::size_t primaries = 3);

  [[nodiscard]] RedisPolicy policy() const;
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  RedisServer& node(std::size_t index) { return *nodes_.at(index); }
  // Until slots are moved.
  [[nodiscard]] std::size_t first_owner_of(std::uint16_t slot) const;

 private:
  std::vector<std::unique_ptr<RedisServer>> nodes_;
};

}  // namespace headgate::test
