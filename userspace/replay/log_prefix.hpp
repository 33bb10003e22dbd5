#pragma once

// What shares a stream with access logs: collectors' prefixes, and the servers' own messages.

#include <string_view>

namespace headgate::replay {

// Without what syslog, the journal, Docker, Compose, Kubernetes and grep put before a line.
std::string_view without_collector_prefix(std::string_view line);

// Whether it starts as the error log of nginx, Apache, Envoy, Traefik or a Kubernetes controller.
bool is_server_message(std::string_view line);

}  // namespace headgate::replay
