#include "api/envoy/grpc_health.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>

namespace headgate {
namespace {

constexpr auto kHealthServices = std::to_array<std::string_view>(
    {"", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"});
constexpr std::size_t kMaxWatches = 4096;
constexpr std::size_t kMaxWatchMessageBytes = 256;
constexpr auto kWatchInterval = std::chrono::milliseconds(200);

}  // namespace

ServingStatus GrpcHealth::status_for(const GrpcCall& call) const {
  if (std::ranges::count(kHealthServices, decode_health_request(call.message)) == 0)
    return ServingStatus::kServiceUnknown;
  return why_not_ready_().empty() ? ServingStatus::kServing : ServingStatus::kNotServing;
}

void GrpcHealth::check(GrpcCall& call) const {
  const ServingStatus status = status_for(call);
  if (status == ServingStatus::kServiceUnknown)
    return call.finish(GrpcStatus::kNotFound, "unknown service");
  call.answer(encode_health_response(status));
}

void GrpcHealth::watch(GrpcCall& call) {
  if (watches_ == kMaxWatches || call.message.size() > kMaxWatchMessageBytes)
    return call.finish(GrpcStatus::kResourceExhausted, "too many watches, or too long a name");
  const ServingStatus status = status_for(call);
  ++watches_;
  call.send(encode_health_response(status));
  report_changes(call, status);
}

void GrpcHealth::report_changes(GrpcCall& call, ServingStatus reported) {
  loop_.after(kWatchInterval, [this, &call, reported] {
    const ServingStatus status = status_for(call);
    if (status != reported) call.send(encode_health_response(status));
    if (!call.should_end()) return report_changes(call, status);
    --watches_;
    call.finish(GrpcStatus::kUnavailable, "the connection is closing");
  });
}

}  // namespace headgate
