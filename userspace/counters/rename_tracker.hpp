#pragma once

#include <mutex>
#include <optional>

#include "counters/redis/redis_state.hpp"
#include "counters/renames.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// Compares each configuration with this host's last one, and with the fleet's last one, which a
// host that replaces another never had. Any thread may call.
class RenameTracker {
 public:
  // `fallback` is null with the memory store. `redis` and `database` may be null too.
  RenameTracker(MemoryCounters& local, FallbackState* fallback, RedisState* redis,
                StateDatabase* database);

  // Waits for Redis, unless that is known to be down.
  Warnings follow(const Policy& policy);
  // Makes up for a Redis that was down, or a disk that was full.
  void retry();

 private:
  Warnings compare_with_fleet();
  void put_in_force();
  void save();

  MemoryCounters& local_;
  FallbackState* fallback_;
  RedisState* redis_;
  StateDatabase* database_;
  std::mutex mutex_;
  std::optional<CounterNames> names_;
  bool is_first_run_ = false;
  bool is_shared_ = true;
  bool is_saved_ = true;
};

}  // namespace headgate
