#include "store/registry/open_registry.hpp"

#include <mutex>
#include <utility>

#include "store/registry/checked_registry.hpp"
#include "store/registry/redis_registry.hpp"
#include "store/registry/replica.hpp"

namespace headgate {
namespace {

class LocalRegistry final : public CheckedRegistry {
 public:
  LocalRegistry(StateDatabase& database, Directory& directory, const Clock& clock)
      : CheckedRegistry(directory, clock), replica_(database, directory, clock) {
    if (!replica_.ticket_keys().empty()) return;
    RecordBatch batch;
    batch.put(random_ticket_key(clock()));
    replica_.apply_own(batch);
  }

  void start() override {}
  [[nodiscard]] std::vector<SecretHash> ticket_keys() const override {
    return replica_.ticket_keys();
  }

 private:
  std::optional<Reach> commit(const RecordBatch& batch, Change /*change*/,
                              const Check& check) override {
    const std::scoped_lock lock(mutex_);
    replica_.forget_expired_now_and_then();
    if (!check()) return std::nullopt;
    replica_.apply_own(batch);
    return Reach::kEveryHost;
  }

  std::mutex mutex_;
  Replica replica_;
};

}  // namespace

std::unique_ptr<Registry> open_registry(const StorePolicy& policy, StateDatabase& database,
                                        Directory& directory, const Clock& clock) {
  if (policy.redis) return open_redis_registry(policy, database, directory, clock);
  return std::make_unique<LocalRegistry>(database, directory, clock);
}

}  // namespace headgate
