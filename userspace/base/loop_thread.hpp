#pragma once

#include <thread>

#include "base/event_loop.hpp"

namespace headgate {

// An event loop and the thread that runs it. A task that throws is logged, and the loop goes on.
class LoopThread {
 public:
  // The name shows in `top -H` and in the log. It has at most 15 characters.
  explicit LoopThread(const char* name) : name_(name) {}
  ~LoopThread() { stop(); }

  void start();
  void stop();

  EventLoop& loop() { return loop_; }

 private:
  const char* name_;
  EventLoop loop_;
  std::thread thread_;
};

}  // namespace headgate
