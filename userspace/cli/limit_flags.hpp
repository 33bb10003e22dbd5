#pragma once

#include <string>

#include "cli/invocation.hpp"

// Overrides of limits, as the commands for keys and tenants take and show them.
namespace headgate::cli {

// Adds each --limit NAME=RATE to the request's `limits`.
json::object with_limit_flags(json::object request, const Invocation& invocation);

// "quota=8/month,slots=4", or "-".
std::string shown_limits(const json::value& limits);

}  // namespace headgate::cli
