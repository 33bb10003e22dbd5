#include "store/registry/open_registry.hpp"

#include <mutex>
#include <utility>

#include "store/registry/checked_registry.hpp"
#include "store/registry/local_replica.hpp"
#include "store/registry/redis_registry.hpp"

namespace headgate {
namespace {

class LocalRegistry final : public CheckedRegistry {
 public:
  LocalRegistry(StateDatabase& database, Directory& directory, const Clock& clock)
      : CheckedRegistry(directory, clock),
        replica_(database, directory, clock, OnDiskFailure::kRefuse) {
    if (!replica_.ticket_keys().empty()) return;
    RecordBatch batch;
    batch.put(random_ticket_key(clock()));
    replica_.apply_own(batch, replica_.new_version(), {});
  }

  void start() override {}
  void tick() override { replica_.tick(); }
  [[nodiscard]] std::vector<SecretHash> ticket_keys() const override {
    return replica_.ticket_keys();
  }

 private:
  std::optional<Reach> commit(const RecordBatch& batch, Change change,
                              const Check& check) override {
    replica_.follow_clock();
    const bool has_keys = change == Change::kKeys || change == Change::kEverything;
    {
      std::unique_lock keys(keys_mutex_, std::defer_lock);
      std::unique_lock others(others_mutex_, std::defer_lock);
      if (has_keys) keys.lock();
      if (change != Change::kKeys) others.lock();
      if (!check()) return std::nullopt;
      replica_.apply_own(batch, replica_.new_version(), {});
    }
    if (has_keys) replica_.merge_staged();
    return Reach::kEveryHost;
  }

  // Apart, so that no ban waits for an import.
  std::mutex keys_mutex_;
  std::mutex others_mutex_;
  LocalReplica replica_;
};

}  // namespace

std::unique_ptr<ManagedRegistry> open_registry(const StorePolicy& policy, StateDatabase& database,
                                               Directory& directory, const Clock& clock) {
  if (policy.redis) return open_redis_registry(policy, database, directory, clock);
  return std::make_unique<LocalRegistry>(database, directory, clock);
}

}  // namespace headgate
