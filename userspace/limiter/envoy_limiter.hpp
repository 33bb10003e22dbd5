#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "limiter/envoy_stats.hpp"
#include "limiter/rate_limiter.hpp"
#include "model/envoy_call.hpp"

namespace headgate {

// Makes one thread's decisions by api.envoy_rules, as envoyproxy/ratelimit would. Its calls behave
// as RateLimiter's do.
class EnvoyLimiter {
 public:
  using Answered = std::function<void(const EnvoyResponse&)>;

  EnvoyLimiter(LimiterInputs inputs, CounterStore& counters,
               std::vector<DecisionListener*> listeners);
  ~EnvoyLimiter();

  // False if the rules do not have the domain. Then `done` is not called.
  bool check(const EnvoyRequest& request, Answered done);
  // The answer by on_failure, to a request that check() took and cannot wait for the store.
  EnvoyResponse undecided(const EnvoyRequest& request);

  // For the operator, of a subject for which is_subject() holds.
  static bool is_subject(std::string_view subject);
  void usage(std::string_view subject, RateLimiter::Decided done);
  void reset(std::string_view subject, RateLimiter::Decided done);

  EnvoyStats& stats();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
