#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>

#include "config/policy.hpp"
#include "support/redis_server.hpp"

// Skips the test where memcached is not installed. Under CI=true it fails instead.
#define SKIP_WITHOUT_MEMCACHED() \
  if (!::headgate::test::have_program("memcached")) GTEST_SKIP() << "memcached is not installed"

namespace headgate::test {

// A real server on loopback, which answers when the constructor returns and is killed with this
// object or the test process.
class MemcachedServer {
 public:
  MemcachedServer() { restart(); }
  // `options` are further words of its command line.
  explicit MemcachedServer(std::string options);
  ~MemcachedServer() { kill(); }
  MemcachedServer(const MemcachedServer&) = delete;
  MemcachedServer& operator=(const MemcachedServer&) = delete;

  [[nodiscard]] HostPort address() const { return {"127.0.0.1", port_}; }
  // All that it answers to these lines, on a new connection. Empty if it does not listen.
  std::string ask(const std::string& lines) const;
  [[nodiscard]] std::int64_t stat(const std::string& name) const;

  void pause() const;
  void resume() const;
  void kill();
  // On the same port, and empty.
  void restart();

 private:
  std::string options_;
  std::uint16_t port_ = unused_port();
  pid_t pid_ = 0;
};

// With a prefix that no other test uses, and a timeout that a busy machine does not reach.
StorePolicy memcached_policy(std::span<const MemcachedServer> servers);

}  // namespace headgate::test
