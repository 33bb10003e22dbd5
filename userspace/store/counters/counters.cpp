#include "store/counters/counters.hpp"

#include <optional>
#include <utility>

#include "limits/ticket_numbers.hpp"
#include "store/counters/counter_saver.hpp"
#include "store/counters/memory_counters.hpp"
#include "store/counters/redis_store.hpp"

namespace headgate {
namespace {

class MemoryStore final : public CounterStore {
 public:
  explicit MemoryStore(MemoryCounters& counters) : counters_(counters) {}

  void charge(Transaction& transaction, Done done) override {
    transaction.degraded = transaction.unavailable = false;
    if (!transaction.repeat_key.empty()) transaction.ticket = numbers_.next();
    counters_.charge(transaction);
    done();
  }
  void settle(Settlement& settlement, Done done) override {
    settlement.degraded = false;
    counters_.settle(settlement);
    done();
  }
  void reset(Transaction& transaction, Done done) override {
    transaction.degraded = transaction.unavailable = false;
    counters_.reset(transaction);
    done();
  }

 private:
  MemoryCounters& counters_;
  TicketNumbers numbers_;
};

}  // namespace

struct Counters::State {
  std::optional<MemoryCounters> memory;
  std::optional<CounterSaver> saver;
  std::optional<RedisShared> redis;

  MemoryCounters& local() { return redis ? redis->local : *memory; }
};

Counters::Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
                   TimeSource time_source)
    : state_(std::make_unique<State>()) {
  if (policy.redis) {
    state_->redis.emplace(policy, std::move(clock), time_source);
    return;
  }
  const std::size_t quarter = policy.max_memory_bytes / 4;
  state_->memory.emplace(MemoryCounters::Budget{3 * quarter, quarter}, std::move(clock));
  if (database != nullptr) state_->saver.emplace(*state_->memory, *database);
}

Counters::~Counters() = default;

std::unique_ptr<CounterStore> Counters::store_for(EventLoop& loop) {
  if (state_->redis) return make_redis_store(loop, *state_->redis);
  return std::make_unique<MemoryStore>(*state_->memory);
}

void Counters::save() {
  state_->local().sweep();
  if (state_->saver) state_->saver->save();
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
  if (state_->redis) {
    state_->redis->backlog.report(health);
    state_->redis->health.report(health);
  }
  return health;
}

}  // namespace headgate
