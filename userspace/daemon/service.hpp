#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/control.hpp"
#include "daemon/workers.hpp"
#include "store/sqlite/state_database.hpp"

namespace headgate {

// The process that serves requests, and how its parts are wired.
class Service {
 public:
  // Opens and binds all that it needs, then has the keeper attach. It starts no thread, so
  // privileges can be dropped afterwards.
  Service(const Paths& paths, KeeperLink& keeper, const LoadedPolicy& loaded);
  ~Service();

  void start();
  // Saves the quotas, and lets the keeper apply edge.on_exit.
  void stop();

  // As the control socket's reload, with the outcome in the log.
  void request_reload();

 private:
  using Deliver = std::function<void(std::string)>;

  ApiProbes api_probes();
  Warnings reload();
  // Takes the policy that the keeper has made of changed files.
  void catch_up();
  void switch_to(const PolicyPtr& policy);
  Snapshot snapshot(std::optional<Micros> patience = std::nullopt);
  EdgeReport check_on_edge(std::optional<Micros> patience = std::nullopt);
  void answer_scrapes();
  void stop_threads();

  KeeperLink& keeper_;
  const Instant started_at_ = system_now();
  // First, so that a second daemon is refused before it touches the first one's state.
  FileDescriptor control_listener_;

  // Each waits on something else, so that none can hold up another.
  LoopThread control_thread_{"control"};    // the operator's changes
  LoopThread accounts_thread_{"accounts"};  // an import
  LoopThread bulk_thread_{"bulk"};          // its own long tasks
  LoopThread upkeep_thread_{"upkeep"};      // the disk
  LoopThread bans_thread_{"auto-bans"};     // the registry
  LoopThread monitor_thread_{"monitor"};    // the keeper, briefly
  std::atomic<bool> catching_up_ = false;

  std::mutex mutex_;  // for the next three
  ReloadCounts reloads_;
  std::string why_not_ready_;
  std::vector<Deliver> scrapes_;

  StateDatabase database_;
  Directory directory_;
  std::unique_ptr<ManagedRegistry> registry_;
  Counters counters_;
  ActivePolicy policy_;
  DecisionStats stats_{started_at_};
  AbuseState abuse_;
  Workers workers_;
  Api api_;
  Control control_;
  HttpServer control_server_;
};

}  // namespace headgate
