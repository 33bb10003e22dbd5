#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "model/envoy_call.hpp"

// The messages of envoy.service.ratelimit.v3 and grpc.health.v1, in protobuf's wire format.
namespace headgate {

// `request` then points into `message`. Throws RequestError.
//
// Text is not checked to be UTF-8. A client's header that is not would fail the call, and Envoy
// lets a request pass when its call fails.
void decode_envoy_request(std::string_view message, EnvoyRequest& request);

void encode_envoy_response(const EnvoyRequest& request, const EnvoyResponse& response,
                           std::string& message);

enum class ServingStatus : std::uint8_t { kServing = 1, kNotServing = 2, kServiceUnknown = 3 };

// The name of the service that is asked about. Throws RequestError.
std::string_view decode_health_request(std::string_view message);
std::string encode_health_response(ServingStatus status);

}  // namespace headgate
