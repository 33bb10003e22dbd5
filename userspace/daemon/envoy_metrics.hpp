#pragma once

#include <string>

#include "daemon/edge_report.hpp"
#include "limiter/envoy_stats.hpp"

namespace headgate {

// The series that envoyproxy/ratelimit exports with its default mapping, in Prometheus's format.
std::string render_envoy_metrics(const EnvoyCounts& counts, const EnvoyRuleLoads& loads);

}  // namespace headgate
