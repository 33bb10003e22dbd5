#include "accounts/open_account_store.hpp"

#include <mutex>
#include <utility>

#include "accounts/checked_account_store.hpp"
#include "accounts/local_replica.hpp"
#include "accounts/redis_account_store.hpp"

namespace headgate {
namespace {

class LocalAccountStore final : public CheckedAccountStore {
 public:
  LocalAccountStore(StateDatabase& database, AccountCache& account_cache, const Clock& clock)
      : CheckedAccountStore(account_cache, clock),
        replica_(database, account_cache, clock, OnDiskFailure::kRefuse) {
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

std::unique_ptr<ManagedAccountStore> open_account_store(const StorePolicy& policy,
                                                        StateDatabase& database,
                                                        AccountCache& account_cache,
                                                        const Clock& clock) {
  if (policy.redis) return open_redis_account_store(policy, database, account_cache, clock);
  return std::make_unique<LocalAccountStore>(database, account_cache, clock);
}

}  // namespace headgate
