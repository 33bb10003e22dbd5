#pragma once

#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "api/api.hpp"
#include "api/envoy/grpc_health.hpp"
#include "model/envoy_call.hpp"
#include "transport/grpc/grpc.hpp"

namespace headgate {

// Envoy's rate limit service, as one worker serves it.
class EnvoyService {
 public:
  EnvoyService(ApiWorker worker, const ApiProbes& probes);

  void serve_grpc(GrpcCall& call);

 private:
  using SteadyTime = std::chrono::steady_clock::time_point;

  // A call until its decision. It is used again, with the memory that it holds.
  struct Pending {
    EnvoyRequest request;
    GrpcCall* call = nullptr;  // null once answered
    SteadyTime answer_by = SteadyTime::max();
  };

  void should_rate_limit(GrpcCall& call);
  // Throws RequestError, or later calls conclude() once.
  void decide(Pending& pending);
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
