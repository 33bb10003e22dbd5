#include "base/loop_thread.hpp"

#include <pthread.h>
#include <spdlog/spdlog.h>

namespace headgate {

void LoopThread::start() {
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), name_);
    for (bool stopped = false; !stopped;) {
      try {
        loop_.run();
        stopped = true;
      } catch (const std::exception& error) {
        spdlog::error("{}: {}", name_, error.what());
      }
    }
  });
}

void LoopThread::stop() {
  if (!thread_.joinable()) return;
  loop_.stop();
  thread_.join();
}

}  // namespace headgate
