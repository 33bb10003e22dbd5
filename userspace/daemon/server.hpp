#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "api/admin/control_listeners.hpp"
#include "daemon/loader_client.hpp"
#include "daemon/pattern_watch.hpp"
#include "daemon/quota_copier.hpp"
#include "daemon/restorer.hpp"
#include "daemon/snapshot.hpp"
#include "daemon/workers.hpp"
#include "identity/remote_key_sets.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// The process that serves requests, and how its parts are wired.
class Server final : ControlBackend {
 public:
  // Opens and binds all that it needs, then has the loader attach. It starts no thread, so
  // privileges can be dropped afterwards.
  Server(const Paths& paths, LoaderClient& loader, const LoadedPolicy& loaded);
  ~Server();

  void start();
  // Saves the quotas, and lets the loader apply edge.on_exit.
  void stop();

  // As the control socket's reload, with the outcome in the log.
  void request_reload();

 private:
  using Deliver = std::function<void(std::string)>;

  void post(ControlQueue queue, std::function<void()> task) override;
  json::value status() override;
  json::value stats() override;
  json::value top() override;
  json::value floods() override;
  Warnings reload() override;
  std::vector<std::string> detach() override;
  Warnings sync_bans_to_edge() override { return loader_.send_changes(account_cache_); }
  [[nodiscard]] AddressSet store_addresses() const override { return loader_.store_addresses(); }
  std::string back_up(bool with_quotas) override;
  json::object restore(std::string bytes, bool force) override;
  std::optional<Warnings> join_fleet(bool merge) override;

  ApiProbes api_probes();
  // Empty once customers can be told from anonymous callers.
  [[nodiscard]] std::string why_callers_are_unknown() const;
  // Takes the policy that the loader has made of changed files.
  void catch_up();
  void switch_to(const PolicyPtr& policy);
  Snapshot snapshot(std::optional<Micros> patience = std::nullopt);
  EdgeReport check_on_edge(std::optional<Micros> patience = std::nullopt);
  void answer_scrapes();
  void stop_threads();

  const Paths& paths_;
  LoaderClient& loader_;
  const Instant started_at_ = system_now();
  // First, so that a second daemon is refused before it touches the first one's state.
  FileDescriptor control_listener_;

  // Each waits on something else, so that none can hold up another.
  LoopThread upkeep_thread_{"upkeep"};       // the disk
  LoopThread bans_thread_{"auto-bans"};      // the account store
  LoopThread monitor_thread_{"monitor"};     // the loader, briefly
  std::array<LoopThread, 7> command_threads_{// by ControlQueue
                                             LoopThread("ctl-status"), LoopThread("ctl-lookups"),
                                             LoopThread("ctl-bans"),   LoopThread("ctl-accounts"),
                                             LoopThread("ctl-bulk"),   LoopThread("ctl-history"),
                                             LoopThread("ctl-reload")};
  std::shared_mutex tiers_mutex_;  // a reload that removes a tier excludes changes of accounts
  std::atomic<bool> catching_up_ = false;

  std::mutex mutex_;  // for the next three
  ReloadCounts reloads_;
  std::string why_not_ready_;
  std::vector<Deliver> scrapes_;

  StateDatabase database_;
  AccountCache account_cache_;
  ActivePolicy policy_;
  std::unique_ptr<redis::BlockingClient> fleet_redis_;  // null without a fleet
  std::unique_ptr<SharedRestore> shared_restore_;       // null unless the counters are shared too
  Reporting reporting_;  // outlasts the account store, whose threads tell it of bans
  std::unique_ptr<ManagedAccountStore> account_store_;
  KeyUse key_use_{database_, *account_store_, account_cache_};
  Counters counters_;
  QuotaCopier quota_copier_{counters_};
  // On the thread of kBulk.
  Restorer restorer_{paths_.state_dir, account_cache_, *account_store_, counters_,
                     shared_restore_.get()};
  PatternWatch patterns_{loader_, policy_};
  RemoteKeySets key_sets_{database_, system_now};
  DecisionStats stats_{started_at_};
  AbuseState abuse_;
  Workers workers_;
  Api api_;
  Control control_;
  ControlListeners control_listeners_;
};

}  // namespace headgate
