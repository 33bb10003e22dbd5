#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "accounts/fleet_link.hpp"
#include "base/input_error.hpp"
#include "base/loop_thread.hpp"
#include "config/active_policy.hpp"
#include "history/history_sync.hpp"
#include "history/host_presence.hpp"
#include "history/usage_recorder.hpp"

namespace headgate {

struct HistoryHealth {
  std::int64_t disk_bytes = 0;
  std::uint64_t summed_requests = 0;
  std::string failure;  // empty: it is being saved and shared
};

// The usage history of a daemon: recorded, saved, and shared with its fleet. Any thread may call.
class History {
 public:
  // Opens its file, and starts no thread.
  History(const std::filesystem::path& folder, const ActivePolicy& policy,
          const AccountCache& account_cache, FleetLink fleet, Clock clock);
  ~History() { stop_threads(); }

  DecisionListener& new_listener() { return recorder_.new_listener(); }

  void start();
  // After the last decision. It saves and shares what is left.
  void stop();

  // What the threads do once a second. None throws.
  void save();
  void tidy();
  void share();

  // The history so far belongs to the fleet that this host has left.
  void leave_fleet();

  // Takes in all that has happened so far, and says why that may not be all of the range.
  Warnings catch_up(const HourRange& range);
  [[nodiscard]] const HistoryFile& file() const { return file_; }
  [[nodiscard]] HistoryHealth health() const;

 private:
  void stop_threads();
  // Runs the step, and keeps and logs how it went.
  void attempt(std::string& failure, std::string_view what, const std::function<void()>& step);

  const ActivePolicy& policy_;
  const FleetLink fleet_;
  const Clock clock_;
  HistoryFile file_;
  UsageRecorder recorder_;

  std::mutex sync_mutex_;  // for the next three
  std::optional<HistorySync> sync_;
  std::optional<HostPresence> presence_;
  Instant shared_at_;

  std::atomic<std::int64_t> disk_bytes_ = 0;
  mutable std::mutex failure_mutex_;  // for the next three
  std::string save_failure_;
  std::string tidy_failure_;
  std::string share_failure_;

  // Apart, so that a Redis that hangs keeps nothing from the disk.
  LoopThread save_thread_{"history"};
  LoopThread share_thread_{"history-sync"};
};

}  // namespace headgate
