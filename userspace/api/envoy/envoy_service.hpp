#pragma once

#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "api/api.hpp"
#include "api/envoy/grpc_health.hpp"
#include "model/envoy_call.hpp"
#include "transport/grpc/grpc.hpp"
#include "transport/http/http.hpp"

namespace headgate {

// Envoy's rate limit service, as one worker serves it.
class EnvoyService {
 public:
  EnvoyService(ApiWorker worker, const ApiProbes& probes);

  void serve_grpc(GrpcCall& call);
  // For POST /json, once the token is checked. Throws RequestError.
  void serve_json(HttpExchange& exchange);

 private:
  using SteadyTime = std::chrono::steady_clock::time_point;

  // A call until its decision. It is used again, with the memory that it holds.
  struct Pending {
    EnvoyRequest request;
    // One of these two, until it is answered.
    GrpcCall* call = nullptr;
    HttpExchange* exchange = nullptr;
    json::value body;
    bool by_rules = false;
    SteadyTime began_at;
    SteadyTime answer_by = SteadyTime::max();
  };

  void should_rate_limit(GrpcCall& call);
  // `read` fills in the request. Throws RequestError, or calls conclude() once, now or later.
  template <typename Read>
  void decide(Pending& pending, const Read& read);
  void decide_by_tiers(Pending& pending);
  void conclude(Pending& pending, const EnvoyResponse& response);
  void answer(Pending& pending, const EnvoyResponse& response);
  Pending& take_pending();
  void release(Pending& pending);

  void wake_at(SteadyTime time);
  void answer_the_late();

  ApiWorker worker_;
  GrpcHealth health_;
  std::deque<Pending> pending_;
  std::vector<Pending*> idle_;
  SteadyTime wakes_at_ = SteadyTime::max();
  std::string reply_;  // kept for its memory
};

}  // namespace headgate
