#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "limits/counter_store.hpp"
#include "limits/decision_event.hpp"
#include "limits/directory.hpp"
#include "limits/registry.hpp"
#include "policy/active_policy.hpp"

namespace headgate {

// What the limiters of all threads read.
struct LimiterInputs {
  const ActivePolicy& policy;
  const Directory& directory;
  const Registry& registry;  // for the keys that sign tickets
  Clock clock;
};

// Makes the decisions of one thread. Each call either throws RequestError at once or calls `done`
// exactly once on that thread, possibly before it returns. It reads its request only before it
// returns.
class Decider {
 public:
  using Decided = std::function<void(const Decision&)>;

  Decider(LimiterInputs inputs, CounterStore& counters, std::vector<DecisionListener*> listeners);
  ~Decider();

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

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
