#include "transport/redis/blocking_client.hpp"

#include <optional>
#include <utility>

namespace headgate::redis {

void BlockingClient::start() {
  const std::scoped_lock lock(mutex_);
  running_ = true;
  thread_ = std::thread([this] { loop_.run(); });
}

void BlockingClient::stop() {
  if (!thread_.joinable()) return;
  loop_.stop();
  thread_.join();
  const std::scoped_lock lock(mutex_);
  running_ = false;
  changed_.notify_all();
}

Reply BlockingClient::command(const std::string& key, std::vector<std::string> words,
                              Micros timeout) {
  return await([&](Client::Replied done) {
    client_.command(key, std::move(words), timeout, std::move(done));
  });
}

Reply BlockingClient::run(const Script& script, std::vector<std::string> keys,
                          std::vector<std::string> arguments, Micros timeout) {
  return await([&](Client::Replied done) {
    client_.run(script, std::move(keys), std::move(arguments), timeout, std::move(done));
  });
}

// It returns only with the reply or once the loop has ended, so the loop may refer to its locals.
Reply BlockingClient::await(std::function<void(Client::Replied)> begin) {
  std::unique_lock lock(mutex_);
  if (!running_) return {.kind = Reply::Kind::kNotSent, .text = "not connected to Redis"};
  std::optional<Reply> result;
  loop_.post([&, begin = std::move(begin)] {
    begin([&](Reply reply) {
      const std::scoped_lock guard(mutex_);
      result = std::move(reply);
      changed_.notify_all();
    });
  });
  changed_.wait(lock, [&] { return result || !running_; });
  if (!result) return {.kind = Reply::Kind::kUnknown, .text = "the daemon is stopping"};
  return std::move(*result);
}

}  // namespace headgate::redis
