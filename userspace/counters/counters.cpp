#include "counters/counters.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "counters/counter_saver.hpp"
#include "counters/fallback/fallback_store.hpp"
#include "counters/fallback/quota_copy.hpp"
#include "counters/memcached/memcached_backup.hpp"
#include "counters/memcached/memcached_counters.hpp"
#include "counters/memcached/memcached_scan.hpp"
#include "counters/memory/memory_counters.hpp"
#include "counters/old_names_store.hpp"
#include "counters/quota_backup.hpp"
#include "counters/redis/moved_quotas.hpp"
#include "counters/redis/redis_backup.hpp"
#include "counters/redis/redis_counters.hpp"
#include "counters/redis/redis_scan.hpp"
#include "counters/rename_tracker.hpp"

namespace headgate {
namespace {

// A stop waits for it.
constexpr Micros kCopyTimeout = std::chrono::seconds(1);

}  // namespace

struct Counters::State {
  std::optional<MemoryCounters> memory;
  std::optional<RedisState> redis;
  std::optional<memcached::SharedState> memcached;
  FallbackState* fallback = nullptr;  // of the remote store, if there is one
  std::optional<CounterSaver> saver;
  std::optional<RenameTracker> renames;
  std::atomic<Deadline> read_by_fleet_at;
  std::mutex copy_mutex;
  std::string copy_failure;

  MemoryCounters& local() { return fallback != nullptr ? fallback->local : *memory; }
};

Counters::Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
                   TimeSource time_source)
    : state_(std::make_unique<State>()) {
  const std::size_t quarter = policy.max_memory_bytes / 4;
  const bool follows_store = time_source != TimeSource::kClockForTests;
  RenameTracker::UpdateFleetsNames update_fleets_names;
  switch (policy.counters) {
    case CounterPlace::kMemory:
      state_->memory.emplace(MemoryCounters::Budget{3 * quarter, quarter}, std::move(clock));
      break;
    case CounterPlace::kRedis:
      state_->fallback = &state_->redis.emplace(policy, std::move(clock), follows_store).fallback;
      update_fleets_names = std::bind_front(update_counter_names, std::ref(*state_->redis));
      break;
    case CounterPlace::kMemcached:
      state_->fallback =
          &state_->memcached.emplace(policy, std::move(clock), follows_store).fallback;
      update_fleets_names =
          std::bind_front(memcached::update_counter_names, std::ref(*state_->memcached));
      break;
  }
  if (database != nullptr) state_->saver.emplace(state_->local(), state_->fallback, *database);
  state_->renames.emplace(state_->local(), state_->fallback, std::move(update_fleets_names),
                          database);
}

Counters::~Counters() = default;

std::unique_ptr<CounterStore> Counters::store_for(EventLoop& loop) {
  if (state_->memory) return make_memory_store(*state_->memory);
  std::unique_ptr<RemoteCounters> remote = state_->redis
                                               ? connect_to_redis(loop, *state_->redis)
                                               : memcached::connect(loop, *state_->memcached);
  return make_old_names_store(make_fallback_store(loop, *state_->fallback, std::move(remote)),
                              state_->local().retired);
}

void Counters::save() {
  state_->local().sweep();
  if (state_->fallback != nullptr) state_->fallback->known.sweep(state_->local().now());
  state_->renames->retry();
  share_moved_quotas();
  if (state_->saver) state_->saver->save();
}

void Counters::share_moved_quotas() {
  if (!state_->redis || !state_->saver || !state_->saver->has_unshared_move() ||
      !state_->fallback->health.is_up())
    return;
  try {
    share_quotas_of_memory_store(*state_->redis);
    state_->read_by_fleet_at = std::chrono::steady_clock::now() + kTimeToReadMovedQuotas;
    state_->saver->note_move_shared();
  } catch (const std::runtime_error& error) {
    spdlog::debug("cannot share this host's earlier quotas yet: {}", error.what());
  }
}

bool Counters::is_awaiting_fleet() const {
  return std::chrono::steady_clock::now() < state_->read_by_fleet_at.load();
}

void Counters::await_fleet() const {
  std::this_thread::sleep_until(state_->read_by_fleet_at.load());
}

bool Counters::copy_fleets_quotas(const std::function<bool()>& goes_on) {
  if (state_->memory) return true;
  FallbackState& fallback = *state_->fallback;
  const SubjectScan scan{.visit = std::bind_front(copy_quotas_to_host, std::ref(fallback)),
                         .timeout = kCopyTimeout,
                         .goes_on = [&] { return fallback.health.is_up() && goes_on(); }};
  if (!scan.goes_on()) return false;
  bool is_whole = false;
  std::string failure;
  try {
    is_whole = state_->redis ? scan_subjects(*state_->redis, scan)
                             : memcached::scan_subjects(*state_->memcached, scan);
  } catch (const std::runtime_error& error) {
    failure =
        fmt::format("cannot copy the quotas that only other hosts have seen: {}", error.what());
  }
  const std::lock_guard lock(state_->copy_mutex);
  if (std::exchange(state_->copy_failure, failure).empty() && !failure.empty())
    spdlog::warn("{}", failure);
  return is_whole;
}

Warnings Counters::follow_renames(const Policy& policy) { return state_->renames->follow(policy); }

const QuotaNames& Counters::quota_names() const { return state_->local().retired; }

Instant Counters::now() const { return state_->local().now(); }

std::string Counters::export_quotas() {
  QuotaBackupWriter writer;
  writer.add_names(state_->renames->names());
  if (state_->redis) back_up_redis_quotas(*state_->redis, writer);
  if (state_->memcached) memcached::back_up_quotas(*state_->memcached, writer);
  writer.add_table(state_->local(), /*in_use=*/state_->memory.has_value());
  return std::move(writer).finish();
}

void Counters::check_quotas(std::string_view bytes) { read_quota_backup(bytes, {}); }

void Counters::import_quotas(std::string_view bytes, std::optional<Instant> unless_reset_since) {
  std::string_view names;
  read_quota_backup(bytes, {.names = [&names](std::string_view text) { names = text; }});
  // Other hosts do not hear of these renames, so what has a name is restored under the new one.
  std::string renamed;
  if (const auto renames = state_->renames->follow_from_backup(names); !renames.empty())
    bytes = renamed = with_new_names(bytes, renames, state_->local().now());
  if (state_->redis) {
    restore_redis_quotas(*state_->redis, bytes, unless_reset_since);
  } else if (state_->memcached) {
    memcached::restore_quotas(*state_->memcached, bytes, unless_reset_since);
  } else {
    restore_named_quotas(bytes, *state_->memory);
  }
  restore_hashed_quotas(bytes, state_->local(), unless_reset_since.value_or(now()));
}

void Counters::discard_quotas() {
  if (state_->memory) return;
  state_->local().clear();
  state_->fallback->discard();
  if (state_->saver) state_->saver->note_fleet_left();
}

void Counters::suspend(const std::string& reason) {
  if (state_->fallback != nullptr) state_->fallback->health.suspend(reason);
}

void Counters::resume() {
  if (state_->fallback != nullptr) state_->fallback->health.resume();
}

CountersHealth Counters::health() const {
  CountersHealth health;
  state_->local().report(health);
  if (state_->fallback != nullptr) state_->fallback->report(health);
  const std::lock_guard lock(state_->copy_mutex);
  health.copy_failure = state_->copy_failure;
  return health;
}

}  // namespace headgate
