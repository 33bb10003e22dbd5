#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"
#include "model/envoy_call.hpp"

// The messages of envoy.service.ratelimit.v3 in protobuf's JSON mapping, for POST /json.
namespace headgate {

// `request` then points into `parsed`. Throws RequestError.
void parse_envoy_request(std::string_view body, json::value& parsed, EnvoyRequest& request);

std::string serialize_envoy_response(const EnvoyRequest& request, const EnvoyResponse& response);

}  // namespace headgate
