#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "api/envoy/envoy_protobuf.hpp"
#include "base/event_loop.hpp"
#include "transport/grpc/grpc.hpp"

namespace headgate {

// grpc.health.v1, as one worker serves it. It follows /readyz, and like that asks for no token.
class GrpcHealth {
 public:
  GrpcHealth(EventLoop& loop, std::function<std::string()> why_not_ready)
      : loop_(loop), why_not_ready_(std::move(why_not_ready)) {}

  // Both throw RequestError.
  void check(GrpcCall& call) const;
  void watch(GrpcCall& call);

 private:
  [[nodiscard]] ServingStatus status_for(const GrpcCall& call) const;
  void report_changes(GrpcCall& call, ServingStatus reported);

  EventLoop& loop_;
  std::function<std::string()> why_not_ready_;
  std::size_t watches_ = 0;
};

}  // namespace headgate
