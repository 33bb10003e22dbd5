#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "counters/fallback/fallback_state.hpp"
#include "counters/renames.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// Compares each configuration with this host's last one, and with the fleet's last one, which a
// host that replaces another never had. Any thread may call.
class RenameTracker {
 public:
  // Replaces the fleet's CounterNames, which are empty at first, with what the argument makes of
  // them. Throws std::runtime_error if the store is down.
  using UpdateFleetsNames =
      std::function<void(const std::function<std::string(std::string_view)>&)>;

  // With the memory store, `fallback` and `update_fleets_names` are null. `database` may be too.
  RenameTracker(MemoryCounters& local, FallbackState* fallback,
                UpdateFleetsNames update_fleets_names, StateDatabase* database);

  // Waits for the remote store, unless that is known to be down.
  Warnings follow(const Policy& policy);
  // For a backup. Empty before follow().
  [[nodiscard]] std::string names();
  // Takes up the renames since a backup with these names, and returns all that are in force.
  std::vector<QuotaRename> follow_from_backup(std::string_view names);
  // Called every second or two. Makes up for a store that was down, or a disk that was full.
  void retry();

 private:
  Warnings compare_with_fleet();
  void confirm_switch();
  void put_in_force();
  void save();

  MemoryCounters& local_;
  FallbackState* fallback_;
  UpdateFleetsNames update_fleets_names_;
  StateDatabase* database_;
  std::mutex mutex_;
  std::optional<CounterNames> names_;
  Instant next_switch_at_ = Instant::max();
  bool is_first_run_ = false;
  bool is_shared_ = true;
  bool is_saved_ = true;
};

}  // namespace headgate
