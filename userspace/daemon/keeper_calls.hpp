#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "daemon/channel.hpp"
#include "daemon/loop_thread.hpp"

namespace headgate {

class KeeperStalled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Calls to the keeper, one at a time. One thread of its own blocks on the channel; all others hand
// it tasks and wait no longer than the keeper shows signs of life.
class KeeperCalls {
 public:
  KeeperCalls(Channel channel, pid_t keeper);
  ~KeeperCalls() { disconnect(); }

  // Until then, run() carries out its task on the caller's thread.
  void start();
  // Ends the thread, even in the middle of a call.
  void disconnect();

  // Only from a task. Throws what the keeper threw.
  json::value call(std::string_view verb, json::value argument = nullptr);

  // Waits for the task and throws what it threw. Throws KeeperStalled instead if the keeper stalls,
  // or has spent longer than `patience` on one call. The task is then dropped if it has not begun;
  // otherwise it goes on, so it must own all that it uses.
  void run(std::function<void()> task, std::optional<Micros> patience = std::nullopt);
  // For tasks that nobody waits for.
  EventLoop& loop() { return thread_.loop(); }

  // Empty unless the keeper has left a call unanswered for some seconds without working on it.
  [[nodiscard]] std::string stall();

 private:
  using Steady = std::chrono::steady_clock;
  struct PendingCall {
    Steady::time_point began_at;
    Steady::time_point progress_at;
    std::chrono::nanoseconds keeper_cpu_time;
  };

  [[nodiscard]] std::chrono::nanoseconds keeper_cpu_time() const;
  [[nodiscard]] Steady::duration pending_for();

  Channel channel_;
  pid_t keeper_;
  std::atomic<bool> started_ = false;
  std::mutex mutex_;
  std::optional<PendingCall> pending_;
  LoopThread thread_{"to-keeper"};
};

}  // namespace headgate
