#include "daemon/server.hpp"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <thread>
#include <utility>

#include "accounts/open_account_store.hpp"
#include "daemon/backup.hpp"
#include "daemon/envoy_metrics.hpp"
#include "daemon/flood_json.hpp"
#include "daemon/logging.hpp"
#include "daemon/metrics.hpp"
#include "daemon/privileges.hpp"
#include "daemon/reload_check.hpp"
#include "daemon/tier_check.hpp"
#include "transport/redis/credentials.hpp"

namespace headgate {
namespace {

// Scrapes and readiness wait this long for a busy loader, and then make do with its last report.
constexpr std::chrono::milliseconds kMonitorPatience{1500};

FileDescriptor open_control_socket(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  FileDescriptor listener = open_listener({.unix_path = path});
  share_with_daemon_group(path);
  return listener;
}

std::unique_ptr<redis::BlockingClient> client_of_fleet(const StorePolicy& store) {
  return store.redis ? std::make_unique<redis::BlockingClient>(*store.redis) : nullptr;
}

std::unique_ptr<SharedRestore> shared_restore_in(redis::BlockingClient* redis,
                                                 const StorePolicy& store) {
  if (redis == nullptr || store.counters == CounterPlace::kMemory) return nullptr;
  return std::make_unique<SharedRestore>(*redis, store.prefix);
}

Instant wall_clock_now() { return std::chrono::floor<Micros>(std::chrono::system_clock::now()); }

}  // namespace

Server::Server(const Paths& paths, LoaderClient& loader, const LoadedPolicy& loaded)
    : paths_(paths),
      loader_(loader),
      control_listener_(open_control_socket(paths.socket)),
      database_(paths.state_dir, loaded.policy->store.redis
                                     ? StateDatabase::OnDamage::kTakeFleetCopy
                                     : StateDatabase::OnDamage::kRefuse),
      policy_(loaded.policy),
      fleet_redis_(client_of_fleet(loaded.policy->store)),
      shared_restore_(shared_restore_in(fleet_redis_.get(), loaded.policy->store)),
      reporting_(paths.state_dir, policy_, account_cache_,
                 {fleet_redis_.get(), [this] { return account_store_->failure(); }}),
      account_store_(
          open_account_store(loaded.policy->store, database_, account_cache_, system_now)),
      counters_(loaded.policy->store, &database_, system_now),
      abuse_(policy_, account_cache_, *account_store_, system_now, &bans_thread_.loop()),
      workers_(loaded.policy->api.threads,
               {policy_, account_cache_, *account_store_, system_now, wall_clock_now, &key_sets_,
                &counters_.quota_names()},
               counters_, stats_, abuse_, reporting_, key_use_),
      api_(loaded.policy->api, workers_.handles(), api_probes()),
      control_{.backend = *this,
               .policy = policy_,
               .anomalies = abuse_.anomalies,
               .account_cache = account_cache_,
               .account_store = *account_store_,
               .history = reporting_.history,
               .key_use = key_use_,
               .worker = workers_.handles().front()},
      control_listeners_(control_, std::move(control_listener_), loaded.policy->admin) {
  for (const auto* addresses : {&loaded.policy->api.listen, &loaded.policy->admin.listen}) {
    for (const ListenAddress& address : *addresses) {
      if (!address.unix_path.empty()) share_with_daemon_group(address.unix_path);
    }
  }
  account_store_->watch_membership([this](const std::string& why_not) {
    why_not.empty() ? counters_.resume() : counters_.suspend(why_not);
  });
  account_cache_.watch([this](std::span<const Prefix> changed) {
    loader_.note_changes(changed);
    reporting_.webhook_sources.note_bans(changed, account_cache_, system_now());
  });
  log_warnings(loader_.apply(*loaded.policy, account_cache_));
  policy_.set(loaded.policy, loader_.edge_allow());
  for (const Attachment& attachment : check_on_edge().attachments) {
    if (attachment.attached)
      spdlog::info("attached interface={} mode={}", attachment.interface, attachment.mode);
  }
}

Server::~Server() {
  stop_threads();
  loader_.disconnect();
}

void Server::start() {
  constexpr std::chrono::seconds kTick{1};
  upkeep_thread_.loop().every(kTick, [this] {
    const Instant now = system_now();
    stats_.tick(now);
    abuse_.anomalies.tick(now);
    reporting_.webhook_sources.note_anomalies(abuse_.anomalies);
    abuse_.unlisted_proxies.log_new(policy_.get()->clients.proxies, now);
  });
  upkeep_thread_.loop().every(kTick, [this] { counters_.save(); });
  bans_thread_.loop().every(kTick, [this] { account_store_->tick(); });
  command_threads_[static_cast<std::size_t>(ControlQueue::kBulk)].loop().every(
      kTick, [this] { restorer_.tick(); });
  if (shared_restore_) bans_thread_.loop().every(kTick, [this] { shared_restore_->renew_lease(); });
  bans_thread_.loop().every(kTick, [this] { key_use_.tick(); });
  // An import or a listing takes far more memory than its result.
  upkeep_thread_.loop().every(10 * kTick, [] { malloc_trim(0); });
  monitor_thread_.loop().every(Micros(kTick) / 2, [this] {
    const EdgeReport report = check_on_edge(kMonitorPatience);
    reporting_.webhook_sources.note_floods(report.floods.floods);
    if (loader_.is_behind(report) && !catching_up_.exchange(true))
      post(ControlQueue::kReload, [this] { catch_up(); });
  });

  account_store_->announce_promoted_tiers(named_tiers(policy_.get()->edge));
  loader_.start(account_cache_);
  account_store_->start();
  // Only now, since the fleet may have moved the keys of a tier while this host was away.
  log_warnings(check_tiers_in_use(account_cache_, tiers_of_last_run(database_), *policy_.get()));
  save_tiers_for_next_run(database_, *policy_.get());
  log_warnings(counters_.follow_renames(*policy_.get()));
  counters_.share_moved_quotas();
  if (fleet_redis_) fleet_redis_->start();
  restorer_.tick();
  key_sets_.follow(policy_.get()->api.jwt);
  key_sets_.start();
  reporting_.start();
  patterns_.start();
  quota_copier_.start();
  api_.start();
  workers_.start();
  for (LoopThread& thread : command_threads_) thread.start();
  for (LoopThread* thread : {&upkeep_thread_, &bans_thread_, &monitor_thread_}) thread->start();
  control_listeners_.start();
  counters_.await_fleet();
}

void Server::stop() {
  const auto drained_at = std::chrono::steady_clock::now() + policy_.get()->api.drain_time;
  api_.begin_draining();
  // While decisions go on, so that it adds nothing to the gap of a restart.
  quota_copier_.stop_after_last_copy();
  std::this_thread::sleep_until(drained_at);
  stop_threads();
  counters_.save();
  key_use_.save_all();
  loader_.stop();
}

void Server::stop_threads() {
  control_listeners_.stop();
  // A command may be waiting for a worker, so these go before them.
  for (LoopThread& thread : command_threads_) thread.stop();
  for (LoopThread* thread : {&monitor_thread_, &bans_thread_, &upkeep_thread_}) thread->stop();
  patterns_.stop();
  quota_copier_.stop();
  api_.stop();
  workers_.stop();
  reporting_.stop();
}

void Server::request_reload() {
  post(ControlQueue::kReload, [this] {
    try {
      reload();
    } catch (const std::exception&) {
      return;  // it is in the log, and nobody waits for an answer
    }
  });
}

void Server::post(ControlQueue queue, std::function<void()> task) {
  EventLoop& loop = command_threads_.at(static_cast<std::size_t>(queue)).loop();
  loop.post([this, queue, task = std::move(task)] {
    std::shared_lock tiers_stay(tiers_mutex_, std::defer_lock);
    if (queue == ControlQueue::kAccounts || queue == ControlQueue::kBulk) tiers_stay.lock();
    task();
  });
}

json::value Server::status() { return status_json(snapshot(kMonitorPatience), paths_); }

json::value Server::stats() { return stats_json(snapshot(kMonitorPatience)); }

json::value Server::top() {
  constexpr std::size_t kRowsOfEach = 20;
  return top_json(snapshot(), loader_.heaviest(kRowsOfEach), stats_.busiest_callers(kRowsOfEach));
}

json::value Server::floods() { return floods_json(check_on_edge(kMonitorPatience).floods); }

std::vector<std::string> Server::detach() {
  std::vector<std::string> interfaces = loader_.detach();
  check_on_edge();  // readiness follows at once
  return interfaces;
}

std::string Server::back_up(bool with_quotas) {
  return make_backup(account_cache_, *account_store_, counters_, with_quotas);
}

json::object Server::restore(std::string bytes, bool force) {
  Backup backup = read_backup(std::exchange(bytes, {}));
  check_backup_tiers(backup, *policy_.get());
  if (!force) check_backup_bans(backup, account_cache_, *policy_.get(), store_addresses());
  return restorer_.restore(std::move(backup));
}

std::optional<Warnings> Server::join_fleet(bool merge) {
  if (merge) return account_store_->join(OwnRecords::kMerge, [] {});
  return account_store_->join(OwnRecords::kDrop, [this] {
    restorer_.discard();
    counters_.discard_quotas();
    reporting_.history.leave_fleet();
  });
}

ApiProbes Server::api_probes() {
  const auto queue_scrape = [this](Deliver deliver) {
    const std::scoped_lock lock(mutex_);
    if (scrapes_.empty()) monitor_thread_.loop().post([this] { answer_scrapes(); });
    scrapes_.push_back(std::move(deliver));
  };
  const auto last_known_readiness = [this] {
    const std::scoped_lock lock(mutex_);
    if (counters_.is_awaiting_fleet())
      return std::string("the fleet is reading this host's quotas");
    return why_not_ready_.empty() ? why_callers_are_unknown() : why_not_ready_;
  };
  return {queue_scrape, last_known_readiness};
}

std::string Server::why_callers_are_unknown() const {
  const std::string why = account_store_->why_not_ready();
  return why.empty() ? key_sets_.why_not_ready() : why;
}

// All that are waiting share one answer, so a flood of scrapes cannot keep bans from the loader.
void Server::answer_scrapes() {
  std::vector<Deliver> waiting;
  {
    const std::scoped_lock lock(mutex_);
    waiting.swap(scrapes_);
  }
  const Snapshot now = snapshot(kMonitorPatience);
  std::string exposition = render_metrics(now);
  if (now.policy->api.envoy_rules)
    exposition += render_envoy_metrics(workers_.envoy_counts(), now.edge.envoy_rule_loads);
  for (const Deliver& deliver : waiting) deliver(exposition);
}

Warnings Server::reload() {
  LoadedPolicy loaded;
  std::unique_lock no_new_keys(tiers_mutex_, std::defer_lock);
  try {
    loaded = loader_.load();
    check_reloadable(*policy_.get(), *loaded.policy);
    validate_api(loaded.policy->api);
    const TierNames tiers = tier_names(*policy_.get());
    if (!std::ranges::includes(tier_names(*loaded.policy), tiers)) no_new_keys.lock();
    for (std::string& warning : check_tiers_in_use(account_cache_, tiers, *loaded.policy))
      loaded.warnings.push_back(std::move(warning));
    // The last step that can fail: past it, the edge has the new policy.
    for (std::string& warning : loader_.apply(*loaded.policy, account_cache_))
      loaded.warnings.push_back(std::move(warning));
  } catch (const std::exception& error) {
    spdlog::error("{}\nNothing changed: the previous policy is still in force.", error.what());
    const std::scoped_lock lock(mutex_);
    ++reloads_.refused;
    reloads_.last_was_refused = true;
    throw;
  }
  for (std::string& warning : counters_.follow_renames(*loaded.policy))
    loaded.warnings.push_back(std::move(warning));
  switch_to(loaded.policy);
  save_tiers_for_next_run(database_, *loaded.policy);
  check_on_edge();
  log_warnings(loaded.warnings);
  spdlog::info("reloaded");
  const std::scoped_lock lock(mutex_);
  ++reloads_.applied;
  reloads_.last_was_refused = false;
  return loaded.warnings;
}

void Server::catch_up() {
  catching_up_ = false;
  if (const PolicyPtr policy = loader_.newer_policy()) switch_to(policy);
}

void Server::switch_to(const PolicyPtr& policy) {
  if (policy->store.redis && policy->store.redis != policy_.get()->store.redis)
    redis::renew_credentials(*policy->store.redis);
  key_sets_.follow(policy->api.jwt);
  policy_.set(policy, loader_.edge_allow());
  account_store_->announce_promoted_tiers(named_tiers(policy->edge));
  api_.reload(policy->api);
  control_listeners_.reload(policy->admin);
  configure_logging(policy->log);
}

EdgeReport Server::check_on_edge(std::optional<Micros> patience) {
  EdgeReport report = loader_.report(patience);
  patterns_.add_floods_to(report.floods.floods);
  const std::scoped_lock lock(mutex_);
  why_not_ready_ = why_not_ready(report);
  return report;
}

Snapshot Server::snapshot(std::optional<Micros> patience) {
  const Instant now = system_now();
  Snapshot snapshot{
      .at = now,
      .started_at = started_at_,
      .policy = policy_.get(),
      .edge = check_on_edge(patience),
      .decisions = stats_.counts(),
      .anomalies = abuse_.anomalies.flagged().size(),
      .anomalies_flagged = abuse_.anomalies.ever_flagged(),
      .automatic_bans = abuse_.bans.bans_issued(),
      .totals = account_cache_.totals(now),
      .store = counters_.health(),
      .knows_callers = why_callers_are_unknown().empty(),
      .warnings = abuse_.unlisted_proxies.warnings(policy_.get()->clients.proxies, now)};
  for (std::string& warning : key_sets_.warnings()) snapshot.warnings.push_back(std::move(warning));
  std::ranges::copy(snapshot.edge.floods.stood_down, std::back_inserter(snapshot.warnings));
  if (std::ranges::any_of(snapshot.edge.floods.floods,
                          [](const Flood& it) { return !it.ended_at; }))
    snapshot.warnings.emplace_back("a flood is going on; see `headgate floods`");
  snapshot.history = reporting_.history.health();
  snapshot.webhooks = reporting_.webhooks.health();
  // An outage of Redis is in the store's line already.
  if (!snapshot.history.failure.empty() && account_store_->failure().empty())
    snapshot.warnings.push_back(snapshot.history.failure);
  std::ranges::copy(snapshot.webhooks.failures, std::back_inserter(snapshot.warnings));
  if (snapshot.store.up && !snapshot.store.copy_failure.empty())
    snapshot.warnings.push_back(snapshot.store.copy_failure);
  if (snapshot.store.up) snapshot.store.failure = account_store_->failure();
  snapshot.store.up = snapshot.store.failure.empty();
  const std::scoped_lock lock(mutex_);
  snapshot.reloads = reloads_;
  return snapshot;
}

}  // namespace headgate
