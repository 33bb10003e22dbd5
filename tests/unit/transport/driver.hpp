#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/redis_server.hpp"
#include "transport/redis/client.hpp"

namespace headgate::redis {

inline constexpr Micros kPatient = std::chrono::seconds(5);

// Runs a client's loop on the test's thread, and only while the test waits for something.
struct Driver {
  explicit Driver(const RedisPolicy& policy) : client(loop, policy) {}

  // The second word is taken as the key.
  Reply call(const std::vector<std::string>& words, Micros timeout = kPatient) {
    return await([&](Client::Replied done) {
      client.command(words.size() > 1 ? words[1] : "", words, timeout, std::move(done));
    });
  }

  Reply run(const Script& script, const std::vector<std::string>& keys) {
    return await(
        [&](Client::Replied done) { client.run(script, keys, {}, kPatient, std::move(done)); });
  }

  Reply await(const std::function<void(Client::Replied)>& begin) {
    Reply result;
    begin([&](Reply reply) {
      result = std::move(reply);
      loop.stop();
    });
    loop.run();
    return result;
  }

  [[nodiscard]] bool run_until(const std::function<bool()>& condition) {
    return test::eventually([&] {
      loop.after(std::chrono::milliseconds(2), [this] { loop.stop(); });
      loop.run();
      return condition();
    });
  }
  [[nodiscard]] bool comes_up() {
    return run_until([this] { return client.up(); });
  }
  [[nodiscard]] bool goes_down() {
    return run_until([this] { return !client.last_failure().empty(); });
  }

  EventLoop loop;
  Client client;
};

class WithRedis : public testing::Test {
  void SetUp() override { SKIP_WITHOUT_REDIS(); }
};

}  // namespace headgate::redis
