#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/event_loop.hpp"
#include "transport/redis/client.hpp"

namespace headgate::redis {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(Micros span) { return std::chrono::steady_clock::now() + span; }

inline Reply not_sent(std::string why) {
  return {.kind = Reply::Kind::kNotSent, .text = std::move(why)};
}

// A command on its way.
struct Call {
  std::vector<std::string> words;
  Deadline deadline;
  Client::Replied done;            // empty once it has been called
  const Script* script = nullptr;  // while `words` name it by its hash
  std::uint16_t slot = 0;
  std::uint8_t redirections = 0;
  bool asking = false;  // ASKING must come right before it
};

// Calls in order, with one timer for all their deadlines.
class CallQueue {
 public:
  static constexpr std::size_t kMostCalls = 65536;

  // Gets the callbacks of the calls whose deadline has passed. Those calls keep their places.
  using Expired = std::function<void(std::vector<Client::Replied>)>;

  CallQueue(EventLoop& loop, Expired expired) : loop_(loop), expired_(std::move(expired)) {}
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;

  void push(Call call);
  Call pop();
  // Empties the queue, and returns the calls that have not expired.
  std::vector<Call> take_all();

  [[nodiscard]] bool empty() const { return calls_.empty(); }
  [[nodiscard]] bool full() const { return calls_.size() >= kMostCalls; }
  [[nodiscard]] bool holds_expired() const { return expired_count_ != 0; }

 private:
  void wake_by(Deadline deadline);
  void expire();

  EventLoop& loop_;
  Expired expired_;
  std::deque<Call> calls_;
  std::size_t expired_count_ = 0;
  // Shared, so that a timer can tell that the queue is gone.
  std::shared_ptr<Deadline> wakes_at_ = std::make_shared<Deadline>(Deadline::max());
};

}  // namespace headgate::redis
