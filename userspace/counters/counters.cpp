#include "counters/counters.hpp"

#include <spdlog/spdlog.h>

#include <optional>
#include <stdexcept>
#include <utility>

#include "counters/counter_saver.hpp"
#include "counters/fallback/fallback_store.hpp"
#include "counters/memcached/memcached_backup.hpp"
#include "counters/memcached/memcached_counters.hpp"
#include "counters/memory/memory_counters.hpp"
#include "counters/quota_backup.hpp"
#include "counters/redis/redis_backup.hpp"
#include "counters/redis/redis_counters.hpp"
#include "counters/rename_tracker.hpp"

namespace headgate {

struct Counters::State {
  std::optional<MemoryCounters> memory;
  std::optional<RedisState> redis;
  std::optional<memcached::SharedState> memcached;
  FallbackState* fallback = nullptr;  // of the remote store, if there is one
  std::optional<CounterSaver> saver;
  std::optional<RenameTracker> renames;

  MemoryCounters& local() { return fallback != nullptr ? fallback->local : *memory; }

  void share_move() {
    if (!redis || !saver || !saver->has_unshared_move() || !redis->fallback.health.is_up()) return;
    try {
      share_moved_quotas(*redis);
      saver->note_move_shared();
    } catch (const std::runtime_error& error) {
      spdlog::debug("cannot share this host's earlier quotas yet: {}", error.what());
    }
  }
};

Counters::Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
                   TimeSource time_source)
    : state_(std::make_unique<State>()) {
  const std::size_t quarter = policy.max_memory_bytes / 4;
  const bool follows_store = time_source != TimeSource::kClockForTests;
  switch (policy.counters) {
    case CounterPlace::kMemory:
      state_->memory.emplace(MemoryCounters::Budget{3 * quarter, quarter}, std::move(clock));
      break;
    case CounterPlace::kRedis:
      state_->fallback = &state_->redis.emplace(policy, std::move(clock), follows_store).fallback;
      break;
    case CounterPlace::kMemcached:
      state_->fallback =
          &state_->memcached.emplace(policy, std::move(clock), follows_store).fallback;
      break;
  }
  if (database != nullptr) state_->saver.emplace(state_->local(), state_->fallback, *database);
  state_->renames.emplace(state_->local(), state_->fallback,
                          state_->redis ? &*state_->redis : nullptr, database);
}

Counters::~Counters() = default;

std::unique_ptr<CounterStore> Counters::store_for(EventLoop& loop) {
  if (state_->memory) return make_memory_store(*state_->memory);
  return make_fallback_store(loop, *state_->fallback,
                             state_->redis ? connect_to_redis(loop, *state_->redis)
                                           : memcached::connect(loop, *state_->memcached));
}

void Counters::save() {
  state_->local().sweep();
  if (state_->fallback != nullptr) state_->fallback->known.sweep(state_->local().now());
  state_->renames->retry();
  state_->share_move();
  if (state_->saver) state_->saver->save();
}

Warnings Counters::follow_renames(const Policy& policy) { return state_->renames->follow(policy); }

std::string Counters::export_quotas() {
  QuotaBackupWriter writer;
  if (state_->redis) back_up_redis_quotas(*state_->redis, writer);
  if (state_->memcached) memcached::back_up_quotas(*state_->memcached, writer);
  writer.add_table(state_->local(), /*in_use=*/state_->memory.has_value());
  return std::move(writer).finish();
}

void Counters::check_quotas(std::string_view bytes) { read_quota_backup(bytes, {}); }

void Counters::import_quotas(std::string_view bytes) {
  check_quotas(bytes);
  if (state_->redis) {
    restore_redis_quotas(*state_->redis, bytes);
  } else if (state_->memcached) {
    memcached::restore_quotas(*state_->memcached, bytes);
  } else {
    restore_named_quotas(bytes, *state_->memory);
  }
  restore_hashed_quotas(bytes, state_->local());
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
  return health;
}

}  // namespace headgate
