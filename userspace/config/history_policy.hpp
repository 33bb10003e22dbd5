#pragma once

#include <bitset>
#include <cstdint>
#include <string>

#include "base/time.hpp"

// What is kept of decisions, and who is told of them.
namespace headgate {

struct HistoryPolicy {
  bool enabled = true;
  // A month, and a few days in which to invoice it.
  Micros keep_hours = std::chrono::days(35);
  Micros keep_days = std::chrono::days(400);
  // For one host and day. Above it, callers that are not stored are summed.
  std::int64_t max_unstored = 200'000;
  std::int64_t max_disk_bytes = 2'000'000'000;
  std::int64_t max_redis_bytes = 64'000'000;
};

enum class WebhookTopic : std::uint8_t { kQuota, kAnomaly, kBan, kFlood };

struct WebhookPolicy {
  std::string url;     // its path and query may be secret
  std::string secret;  // decoded
  std::string ca_pem;  // empty: the system's
  std::bitset<4> topics;

  [[nodiscard]] bool wants(WebhookTopic topic) const {
    return topics.test(static_cast<std::size_t>(topic));
  }
};

}  // namespace headgate
