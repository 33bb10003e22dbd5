#pragma once

#include <cstdint>
#include <string>

#include "base/json.hpp"
#include "config/history_policy.hpp"

namespace headgate {

// Something to tell of. Several threads and hosts may each find it, and then give the same key.
struct WebhookEvent {
  WebhookTopic topic{};
  std::string key;
  Instant at;
  Instant same_until;           // after this, the same key is another event
  std::int64_t occurrence = 0;  // tells those apart
  std::string type;             // such as "quota.reached"
  json::object data;
};

}  // namespace headgate
