#pragma once

#include "base/json.hpp"
#include "edge/floods/flood.hpp"

namespace headgate {

// The answer to GET /v1/floods.
json::object floods_json(const FloodReport& report);

}  // namespace headgate
