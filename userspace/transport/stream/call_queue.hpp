#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/event_loop.hpp"

namespace headgate {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(Micros span) { return std::chrono::steady_clock::now() + span; }

// Calls in order, with one timer for all their deadlines. A Call has a `deadline`, and a callback
// `done`, which is empty once it has expired.
template <typename Call>
class CallQueue {
 public:
  static constexpr std::size_t kMostCalls = 65536;

  // Gets the callbacks of the calls whose deadline has passed. Those calls keep their places.
  using Callbacks = std::vector<decltype(Call::done)>;
  using Expired = std::function<void(Callbacks)>;

  CallQueue(EventLoop& loop, Expired expired) : loop_(loop), expired_(std::move(expired)) {}
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;

  void push(Call call) {
    wake_by(call.deadline);
    calls_.push_back(std::move(call));
  }
  [[nodiscard]] Call& front() { return calls_.front(); }
  Call pop() {
    Call call = std::move(calls_.front());
    calls_.pop_front();
    if (!call.done) --expired_count_;
    return call;
  }
  // Empties the queue, and returns the calls that have not expired.
  std::vector<Call> take_all() {
    std::vector<Call> calls;
    while (!empty())
      if (Call call = pop(); call.done) calls.push_back(std::move(call));
    return calls;
  }

  [[nodiscard]] bool empty() const { return calls_.empty(); }
  [[nodiscard]] bool full() const { return calls_.size() >= kMostCalls; }
  [[nodiscard]] bool holds_expired() const { return expired_count_ != 0; }

 private:
  void wake_by(Deadline deadline) {
    if (deadline >= *wakes_at_) return;
    *wakes_at_ = deadline;
    loop_.after(std::chrono::ceil<Micros>(deadline - deadline_in({})),
                [this, deadline, weak = std::weak_ptr(wakes_at_)] {
                  const auto wakes_at = weak.lock();
                  if (wakes_at && *wakes_at == deadline) expire();
                });
  }

  void expire() {
    const Deadline now = deadline_in({});
    Deadline next = *wakes_at_ = Deadline::max();
    Callbacks overdue;
    for (Call& call : calls_) {
      if (!call.done) continue;
      if (call.deadline <= now)
        overdue.push_back(std::exchange(call.done, nullptr));
      else
        next = std::min(next, call.deadline);
    }
    wake_by(next);
    expired_count_ += overdue.size();
    // A copy, since it may destroy this queue.
    if (!overdue.empty()) Expired{expired_}(std::move(overdue));
  }

  EventLoop& loop_;
  Expired expired_;
  std::deque<Call> calls_;
  std::size_t expired_count_ = 0;
  // Shared, so that a timer can tell that the queue is gone.
  std::shared_ptr<Deadline> wakes_at_ = std::make_shared<Deadline>(Deadline::max());
};

}  // namespace headgate
