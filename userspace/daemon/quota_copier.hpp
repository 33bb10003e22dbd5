#pragma once

#include <atomic>

#include "base/loop_thread.hpp"
#include "counters/counters.hpp"

namespace headgate {

// Keeps this host's copy of the fleet's quotas fresh. It rests between scans for so long that the
// store hardly notices them, however many keys it has.
class QuotaCopier {
 public:
  explicit QuotaCopier(Counters& counters) : counters_(counters) {}
  ~QuotaCopier() { stop(); }

  void start();
  void stop();
  // One more scan, since the next start may be with the memory store. It takes two seconds at most.
  void stop_after_last_copy();

 private:
  void copy_after(Micros rest);

  Counters& counters_;
  std::atomic<bool> stopping_ = false;
  LoopThread thread_{"quota-copy"};
};

}  // namespace headgate
