#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "transport/sqlite/database_file.hpp"
#include "webhooks/webhook_event.hpp"

namespace headgate {

// webhooks.db: the events that this host has seen, and those that it has yet to deliver. For one
// thread at a time.
class WebhookQueue {
 public:
  // For each endpoint and topic, so that a run of quotas crowds out no flood.
  static constexpr std::int64_t kMaxWaitingOfTopic = 10'000;

  static constexpr Micros kGiveUpAfter = std::chrono::days(3);

  explicit WebhookQueue(const std::filesystem::path& folder);

  struct Delivery {
    std::int64_t number = 0;
    WebhookTopic topic{};
    std::string key;  // a digest of the event's
    std::string id;
    std::string body;
    Instant at;
    Instant same_until;
    std::int64_t attempts = 0;
  };

  // Passes over those that it has seen. Returns how many it had no room for.
  std::uint64_t add(std::span<const WebhookEvent> events, Instant now);
  [[nodiscard]] std::int64_t room_for(std::string_view endpoint, WebhookTopic topic) const;
  // The longest due first. An endpoint is a digest of its URL. Events wait under the empty one
  // until the fleet has agreed who sends them.
  [[nodiscard]] std::vector<Delivery> due(std::string_view endpoint, Instant now,
                                          std::int64_t at_most) const;

  // Within one transaction.
  [[nodiscard]] sqlite::Transaction begin() const { return sqlite::Transaction(file_.handle()); }
  void copy_to(const Delivery& delivery, std::string_view endpoint);
  void retry_at(const Delivery& delivery, Instant at);
  void remove(const Delivery& delivery);

  // Returns how many deliveries it has dropped.
  std::uint64_t sweep(std::span<const std::string> endpoints, Instant now);
  [[nodiscard]] std::int64_t size() const;

 private:
  sqlite::DatabaseFile file_;
};

// 128 bits of SHA-256, in hexadecimal.
std::string webhook_digest(std::string_view text);

}  // namespace headgate
