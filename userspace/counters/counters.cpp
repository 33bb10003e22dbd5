#include "counters/counters.hpp"

#include <optional>
#include <utility>

#include "counters/counter_saver.hpp"
#include "counters/fallback/fallback_store.hpp"
#include "counters/memory/memory_counters.hpp"
#include "counters/quota_backup.hpp"
#include "counters/redis/redis_backup.hpp"
#include "counters/redis/redis_counters.hpp"

namespace headgate {

struct Counters::State {
  std::optional<MemoryCounters> memory;
  std::optional<RedisState> redis;
  std::optional<CounterSaver> saver;

  MemoryCounters& local() { return redis ? redis->fallback.local : *memory; }
};

Counters::Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
                   TimeSource time_source)
    : state_(std::make_unique<State>()) {
  const std::size_t quarter = policy.max_memory_bytes / 4;
  if (policy.redis) {
    state_->redis.emplace(policy, std::move(clock), time_source == TimeSource::kRedis);
  } else {
    state_->memory.emplace(MemoryCounters::Budget{3 * quarter, quarter}, std::move(clock));
  }
  if (database != nullptr)
    state_->saver.emplace(state_->local(), state_->redis ? &state_->redis->fallback : nullptr,
                          *database);
}

Counters::~Counters() = default;

std::unique_ptr<CounterStore> Counters::store_for(EventLoop& loop) {
  if (state_->redis)
    return make_fallback_store(loop, state_->redis->fallback,
                               connect_to_redis(loop, *state_->redis));
  return make_memory_store(*state_->memory);
}

void Counters::save() {
  state_->local().sweep();
  if (state_->redis) state_->redis->fallback.known.sweep(state_->local().now());
  if (state_->saver) state_->saver->save();
}

std::string Counters::export_quotas() {
  QuotaBackupWriter writer;
  if (state_->redis) back_up_redis_quotas(*state_->redis, writer);
  writer.add_table(state_->local(), /*in_use=*/!state_->redis);
  return std::move(writer).finish();
}

void Counters::check_quotas(std::string_view bytes) { read_quota_backup(bytes, {}); }

void Counters::import_quotas(std::string_view bytes) {
  check_quotas(bytes);
  if (state_->redis) {
    restore_redis_quotas(*state_->redis, bytes);
  } else {
    restore_named_quotas(bytes, *state_->memory);
  }
  restore_hashed_quotas(bytes, state_->local());
}

void Counters::discard_quotas() {
  if (!state_->redis) return;
  state_->local().clear();
  state_->redis->fallback.discard();
  if (state_->saver) state_->saver->note_fleet_left();
}

void Counters::suspend(const std::string& reason) {
  if (state_->redis) state_->redis->fallback.health.suspend(reason);
}

void Counters::resume() {
  if (state_->redis) state_->redis->fallback.health.resume();
}

CountersHealth Counters::health() const {
  CountersHealth health;
  state_->local().report(health);
  if (state_->redis) state_->redis->fallback.report(health);
  return health;
}

}  // namespace headgate
