#include "store/counters/counters.hpp"

#include <optional>
#include <utility>

#include "limits/ticket_numbers.hpp"
#include "store/counters/counter_saver.hpp"
#include "store/counters/memory_counters.hpp"
#include "store/counters/quota_backup.hpp"
#include "store/counters/redis_backup.hpp"
#include "store/counters/redis_store.hpp"

namespace headgate {
namespace {

class MemoryStore final : public CounterStore {
 public:
  explicit MemoryStore(MemoryCounters& counters) : counters_(counters) {}

  void charge(Transaction& transaction, Done done) override {
    transaction.degraded = transaction.unavailable = false;
    if (!transaction.repeat_key.empty()) transaction.ticket = numbers_.next();
    carry_over(transaction);
    counters_.charge(transaction);
    done();
  }
  void settle(Settlement& settlement, Done done) override {
    settlement.degraded = false;
    for (const Adjustment& item : settlement.adjustments)
      counters_.carry_over(*item.limit, item.subject, {}, nullptr);
    counters_.settle(settlement);
    done();
  }
  void reset(Transaction& transaction, Done done) override {
    transaction.degraded = transaction.unavailable = false;
    carry_over(transaction);
    counters_.reset(transaction);
    done();
  }

 private:
  void carry_over(const Transaction& transaction) {
    if (!counters_.has_retired_secrets()) return;
    for (const Charge& charge : transaction.charges)
      counters_.carry_over(*charge.limit, charge.subject, charge.former_subject, nullptr);
  }

  MemoryCounters& counters_;
  TicketNumbers numbers_;
};

}  // namespace

struct Counters::State {
  std::optional<MemoryCounters> memory;
  std::optional<RedisShared> redis;
  std::optional<CounterSaver> saver;

  MemoryCounters& local() { return redis ? redis->local : *memory; }
};

Counters::Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
                   TimeSource time_source)
    : state_(std::make_unique<State>()) {
  const std::size_t quarter = policy.max_memory_bytes / 4;
  if (policy.redis) {
    state_->redis.emplace(policy, std::move(clock), time_source);
  } else {
    state_->memory.emplace(MemoryCounters::Budget{3 * quarter, quarter}, std::move(clock));
  }
  if (database != nullptr)
    state_->saver.emplace(state_->local(), state_->redis ? &*state_->redis : nullptr, *database);
}

Counters::~Counters() = default;

std::unique_ptr<CounterStore> Counters::store_for(EventLoop& loop) {
  if (state_->redis) return make_redis_store(loop, *state_->redis);
  return std::make_unique<MemoryStore>(*state_->memory);
}

void Counters::save() {
  state_->local().sweep();
  if (state_->redis) state_->redis->known.sweep(state_->local().now());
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
  state_->redis->discard();
  if (state_->saver) state_->saver->note_fleet_left();
}

void Counters::suspend(const std::string& reason) {
  if (state_->redis) state_->redis->health.suspend(reason);
}

void Counters::resume() {
  if (state_->redis) state_->redis->health.resume();
}

CountersHealth Counters::health() const {
  CountersHealth health;
  state_->local().report(health);
  if (state_->redis) state_->redis->report(health);
  return health;
}

}  // namespace headgate
