#pragma once

#include <string>

#include "model/decision.hpp"

namespace headgate {

// 429; 403 for a forbidden caller; 503 when the store is away and a limit says on_failure: deny.
int refusal_status(const Decision& decision);

// Each appends one JSON object, on one line.

void append_allowed_body(std::string& out, const Decision& decision);
// RFC 9457's problem details.
void append_refusal_body(std::string& out, const Decision& decision);
// A caller's tier and every limit.
void append_limits_body(std::string& out, const Decision& decision);

}  // namespace headgate
