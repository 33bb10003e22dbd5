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

#include "base/loop_thread.hpp"
#include "daemon/channel.hpp"

namespace headgate {

class LoaderStalled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Calls to the loader, one at a time. One thread of its own blocks on the channel; all others hand
// it tasks and wait no longer than the loader shows signs of life.
class LoaderCalls {
 public:
  LoaderCalls(Channel channel, pid_t loader);
  ~LoaderCalls() { disconnect(); }

  // Until then, run() carries out its task on the caller's thread.
  void start();
  // Ends the thread, even in the middle of a call.
  void disconnect();

  // Only from a task. Throws what the loader threw.
  json::value call(std::string_view verb, json::value argument = nullptr);

  // Waits for the task and throws what it threw. Throws LoaderStalled instead if the loader stalls,
  // or has spent longer than `patience` on one call. The task is then dropped if it has not begun;
  // otherwise it goes on, so it must own all that it uses.
  void run(std::function<void()> task, std::optional<Micros> patience = std::nullopt);
  // For tasks that nobody waits for.
  EventLoop& loop() { return thread_.loop(); }

  // Empty unless the loader has left a call unanswered for some seconds without working on it.
  [[nodiscard]] std::string stall();

 private:
  using Steady = std::chrono::steady_clock;
  struct PendingCall {
    Steady::time_point began_at;
    Steady::time_point progress_at;
    std::chrono::nanoseconds loader_cpu_time;
  };

  [[nodiscard]] std::chrono::nanoseconds loader_cpu_time() const;
  [[nodiscard]] Steady::duration pending_for();

  Channel channel_;
  pid_t loader_;
  std::atomic<bool> started_ = false;
  std::mutex mutex_;
  std::optional<PendingCall> pending_;
  LoopThread thread_{"to-loader"};
};

}  // namespace headgate
