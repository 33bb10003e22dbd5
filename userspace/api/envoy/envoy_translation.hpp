#pragma once

#include <optional>
#include <span>

#include "model/decision.hpp"
#include "transport/grpc/rate_limit_server.hpp"

namespace headgate {

// Merges the entries of all descriptors into one check. Throws RequestError.
CheckRequest check_of_query(const RateLimitQuery& query);

RateLimitVerdict verdict_of_decision(const Decision& decision,
                                     std::span<const HeaderDialect> dialects);

// Envoy lets a request pass when its call fails. So if the limiter's `error` is about text that a
// client may have written, the request is refused instead.
std::optional<RateLimitVerdict> verdict_of_error(CheckRequest check, const RequestError& error);

}  // namespace headgate
