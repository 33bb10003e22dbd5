#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "config/policy.hpp"
#include "model/decision.hpp"

namespace headgate {

// The headers know a quota and its window, and no burst. A bucket is therefore shown as its burst
// and the time that refills it, which keeps the rate right and `remaining` within the quota.
std::int64_t window_seconds(const Limit& limit);

// How long until the most restrictive limit is full again; on a refusal, until the request
// would pass.
Micros most_restrictive_wait(const Decision& decision);

// These append whole header lines.

// Nothing when no limit applied.
void append_rate_headers(std::string& out, const Decision& decision,
                         std::span<const HeaderDialect> dialects);
// Retry-After, and what else goes with a refusal.
void append_refusal_headers(std::string& out, const Decision& decision);
// Lets a script in a browser see the headers above.
void append_exposed_headers(std::string& out, std::span<const HeaderDialect> dialects);
// Lets a script of any origin read an answer, as long as it sent no cookies.
void append_cors_headers(std::string& out, std::span<const HeaderDialect> dialects);

}  // namespace headgate
