#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "accounts/account_cache.hpp"
#include "config/active_policy.hpp"
#include "model/account_store.hpp"
#include "model/counter_store.hpp"
#include "model/decision_event.hpp"

namespace headgate {

class QuotaNames;
class RemoteKeySets;

// What the limiters of all threads read.
struct LimiterInputs {
  const ActivePolicy& policy;
  const AccountCache& account_cache;
  const AccountStore& account_store;  // for the keys that sign tickets
  Clock clock;
  // For the times in tokens. Their issuer goes by the wall clock, whose steps `clock` holds back.
  Clock token_clock = clock;
  RemoteKeySets* key_sets = nullptr;        // null: no key set is fetched
  const QuotaNames* quota_names = nullptr;  // null: no quota has been renamed
};

// Makes the decisions of one thread. Each call either throws RequestError at once or calls `done`
// exactly once on that thread, possibly before it returns. It reads its request only before it
// returns.
class RateLimiter {
 public:
  using Decided = std::function<void(const Decision&)>;

  RateLimiter(LimiterInputs inputs, CounterStore& counters,
              std::vector<DecisionListener*> listeners);
  ~RateLimiter();

  // The policy that the next call will use.
  const PolicyPtr& policy();

  void check(const CheckRequest& request, Decided done);
  void settle(const SettleRequest& request, std::function<void(SettleResult)> done);

  // The caller's tier and all its limits, those of routes included. Costs nothing, but unknown keys
  // draw on api.unknown_keys, and are refused beyond it.
  void describe(const CheckRequest& request, Decided done);

  // For the operator. The result is kUnavailable if the store could not do it.
  void usage(std::string_view subject, Decided done);
  void reset(std::string_view subject, Decided done);
  // Stores where the subject's fixed windows end under its present terms, and charges nothing.
  void move_windows(std::string_view subject, Decided done);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
