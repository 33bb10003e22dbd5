#pragma once

#include <functional>
#include <string>

#include "transport/redis/blocking_client.hpp"

namespace headgate {

// The Redis that holds a fleet's keys, for what else the fleet shares there.
struct FleetLink {
  redis::BlockingClient* redis = nullptr;  // null: there is no fleet
  // Empty while that Redis answers, and holds this host's own fleet. Never blocks.
  std::function<std::string()> why_unusable;
};

}  // namespace headgate
