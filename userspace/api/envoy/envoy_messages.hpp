#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/envoy_call.hpp"

// What the protobuf and JSON forms of the messages share.
namespace headgate {

// Both throw RequestError at the bound.
EnvoyDescriptor& add_descriptor(EnvoyRequest& request);
EnvoyEntry& add_entry(EnvoyDescriptor& descriptor);

// With the names in lower case.
std::vector<std::pair<std::string, std::string_view>> headers_of(const EnvoyResponse& response);

// As envoyproxy/ratelimit lays it out: the request, and under "metadata" what the rules add.
json::object dynamic_metadata(const EnvoyRequest& request, const json::object& of_rules);

}  // namespace headgate
