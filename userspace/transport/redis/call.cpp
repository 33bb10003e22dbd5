#include "transport/redis/call.hpp"

#include <algorithm>

namespace headgate::redis {

void CallQueue::push(Call call) {
  wake_by(call.deadline);
  calls_.push_back(std::move(call));
}

Call CallQueue::pop() {
  Call call = std::move(calls_.front());
  calls_.pop_front();
  if (!call.done) --expired_count_;
  return call;
}

std::vector<Call> CallQueue::take_all() {
  std::vector<Call> calls;
  while (!empty())
    if (Call call = pop(); call.done) calls.push_back(std::move(call));
  return calls;
}

void CallQueue::wake_by(Deadline deadline) {
  if (deadline >= *wakes_at_) return;
  *wakes_at_ = deadline;
  loop_.after(std::chrono::ceil<Micros>(deadline - deadline_in({})),
              [this, deadline, weak = std::weak_ptr(wakes_at_)] {
                const auto wakes_at = weak.lock();
                if (wakes_at && *wakes_at == deadline) expire();
              });
}

void CallQueue::expire() {
  const Deadline now = deadline_in({});
  Deadline next = *wakes_at_ = Deadline::max();
  std::vector<Client::Replied> overdue;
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

}  // namespace headgate::redis
