#include "replay/simulation.hpp"

#include <stdexcept>
#include <utility>

namespace headgate::replay {
namespace {

// Takes what decisions earn. A simulation has no operator to change anything else.
class SimulatedAccountStore final : public AccountStore {
 public:
  explicit SimulatedAccountStore(AccountCache& account_cache) : account_cache_(account_cache) {}

  Reach put_bans(std::span<const Ban> bans) override {
    if (account_cache_.sizes().automatic_bans < kMaxAutomaticBans) account_cache_.put_bans(bans);
    return Reach::kEveryHost;
  }
  void put_promotions(std::span<const Promotion> promotions) override {
    if (account_cache_.sizes().promotions < kMaxPromotions)
      account_cache_.put_promotions(promotions);
  }
  [[nodiscard]] std::vector<SecretHash> ticket_keys() const override { return {SecretHash{}}; }

  void start() override {}
  void add_key(const ApiKey& /*key*/) override { refuse(); }
  void put_keys(std::span<const ApiKey> /*keys*/) override { refuse(); }
  void put_tenant(const Tenant& /*tenant*/) override { refuse(); }
  bool remove_key(std::string_view /*id*/) override { refuse(); }
  bool remove_tenant(std::string_view /*id*/) override { refuse(); }
  BanRemoval remove_bans(const Prefix& /*target*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("a replay changes no settings"); }

  AccountCache& account_cache_;
};

}  // namespace

Simulation::Simulation(const PolicyPtr& policy, std::span<const ApiKey> keys,
                       CounterStore& counters, const Clock& clock)
    : account_store_(std::make_unique<SimulatedAccountStore>(account_cache_)),
      policy_(policy),
      stats_(clock()),
      abuse_(policy_, account_cache_, *account_store_, clock, nullptr),
      detector_(abuse_, policy_, account_cache_, counters),
      limiter_({policy_, account_cache_, *account_store_, clock}, counters,
               {&stats_.new_listener(), &detector_}) {
  account_cache_.put_keys(keys);
}

void Simulation::forget_expired(Instant now) {
  stats_.tick(now);
  abuse_.anomalies.tick(now);
  account_cache_.forget_expired(now);
}

}  // namespace headgate::replay
