#pragma once

// The text formats of Envoy and HAProxy. Each reading is absent if the line is of another format.

#include <optional>
#include <string_view>

#include "replay/log_line.hpp"
#include "replay/log_time.hpp"

namespace headgate::replay {

// Envoy's default format, and Istio's.
std::optional<LineReading> read_envoy_line(std::string_view line, TimeReader& times,
                                           LoggedRequest& request);

// HAProxy's `option httplog` and `option httpslog`, without the syslog header.
std::optional<LineReading> read_haproxy_line(std::string_view line, TimeReader& times,
                                             LoggedRequest& request);

}  // namespace headgate::replay
