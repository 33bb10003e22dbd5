#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

namespace headgate {

// A lock for data that every decision reads and few calls change. Each reading thread has a mutex
// on a cache line of its own, where a shared_mutex would have all of them write to one line and
// could starve the writer. A writer takes every one.
class ReadMostlyLock {
 public:
  [[nodiscard]] std::unique_lock<std::mutex> read() {
    static std::atomic<std::size_t> threads = 0;
    thread_local const std::size_t own = threads++ % kStripes;
    return std::unique_lock(stripes_[own].mutex);
  }

  void lock() {
    for (Stripe& stripe : stripes_) stripe.mutex.lock();
  }
  void unlock() {
    for (Stripe& stripe : stripes_) stripe.mutex.unlock();
  }

 private:
  static constexpr std::size_t kStripes = 32;
  struct alignas(64) Stripe {
    std::mutex mutex;
  };
  std::array<Stripe, kStripes> stripes_;
};

}  // namespace headgate
