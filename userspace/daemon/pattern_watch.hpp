#pragma once

#include <mutex>
#include <vector>

#include "base/loop_thread.hpp"
#include "config/active_policy.hpp"
#include "daemon/loader_client.hpp"
#include "edge/floods/flood_log.hpp"
#include "edge/patterns/limit_floods.hpp"

namespace headgate {

// Runs the search for floods' patterns in the server, on samples that it fetches from the loader.
class PatternWatch {
 public:
  PatternWatch(LoaderClient& loader, const ActivePolicy& policy)
      : loader_(loader), policy_(policy) {}

  void start();
  void stop() { thread_.stop(); }

  // Merges its floods into those that the loader knows of. Any thread may call.
  void add_floods_to(std::vector<Flood>& floods) const;

 private:
  void search();

  LoaderClient& loader_;
  const ActivePolicy& policy_;
  LimitFloods floods_;
  mutable std::mutex mutex_;  // for the log
  FloodLog log_;
  LoopThread thread_{"patterns"};
};

}  // namespace headgate
