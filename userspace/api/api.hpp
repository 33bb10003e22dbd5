#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.hpp"
#include "config/policy.hpp"
#include "limiter/rate_limiter.hpp"

namespace headgate {

class EnvoyLimiter;

struct ApiWorker {
  EventLoop* loop = nullptr;
  RateLimiter* limiter = nullptr;
  EnvoyLimiter* envoy_limiter = nullptr;
};

// What the daemon knows and the API only relays. They are called on the workers' threads.
struct ApiProbes {
  // `deliver` may be called later, from any thread.
  std::function<void(std::function<void(std::string exposition)> deliver)> metrics;
  // Empty when ready.
  std::function<std::string()> why_not_ready;
};

// Throws InputError for what only this layer can check, such as a key that is not the
// certificate's.
void validate_api(const ApiPolicy& policy);

// Everything that applications, gateways and Prometheus talk to.
class Api {
 public:
  // Binds the listeners, and starts no thread.
  Api(const ApiPolicy& policy, std::vector<ApiWorker> workers, const ApiProbes& of_daemon);
  // The workers' loops must have stopped.
  ~Api();

  // Once the workers' loops are about to run.
  void start();
  // Fails the readiness checks, so that callers go elsewhere.
  void begin_draining();
  // It blocks. Call it while the workers' loops still run, and like reload() not on their threads.
  void stop();

  // Takes up a renewed certificate. Headers and the token follow the limiters' policy.
  void reload(const ApiPolicy& policy);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
