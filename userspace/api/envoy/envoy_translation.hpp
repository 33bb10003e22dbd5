#pragma once

#include <optional>
#include <span>

#include "config/policy.hpp"
#include "model/decision.hpp"
#include "model/envoy_call.hpp"

// A call of Envoy's as a check against headgate's own tiers and routes.
namespace headgate {

// Merges the entries of all descriptors into one check. Throws RequestError.
CheckRequest check_of_request(const EnvoyRequest& request);

// Every descriptor gets the same status. The result lasts as long as the decision.
EnvoyResponse response_of_decision(const Decision& decision, const EnvoyRequest& request,
                                   std::span<const HeaderDialect> dialects);

// Envoy lets a request pass when its call fails. So if the limiter's `error` is about text that a
// client may have written, the request is refused instead.
std::optional<EnvoyResponse> response_of_error(CheckRequest check, const EnvoyRequest& request,
                                               const RequestError& error);

}  // namespace headgate
