#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "transport/redis/client.hpp"

namespace headgate::redis {

// A Client with a thread of its own, for callers that may wait. Any thread may call. Before start()
// and after stop(), calls fail at once.
class BlockingClient {
 public:
  explicit BlockingClient(const RedisPolicy& policy) : client_(loop_, policy) {}
  ~BlockingClient() { stop(); }

  void start();
  // Also ends the calls that are waiting.
  void stop();

  Reply command(const std::string& key, std::vector<std::string> words, Micros timeout);
  Reply run(const Script& script, std::vector<std::string> keys, std::vector<std::string> arguments,
            Micros timeout);

 private:
  Reply await(std::function<void(Client::Replied)> begin);

  EventLoop loop_;
  Client client_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool running_ = false;
  std::thread thread_;
};

}  // namespace headgate::redis
