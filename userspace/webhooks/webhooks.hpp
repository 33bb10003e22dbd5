#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "accounts/fleet_link.hpp"
#include "base/loop_thread.hpp"
#include "config/active_policy.hpp"
#include "webhooks/webhook_queue.hpp"
#include "webhooks/webhook_sender.hpp"

namespace headgate {

struct WebhooksHealth {
  std::int64_t waiting = 0;
  std::uint64_t delivered = 0;
  std::uint64_t failed = 0;  // attempts
  std::uint64_t dropped = 0;
  std::vector<std::string> failures;  // of each endpoint whose last attempt failed
};

// Delivers events to the configured endpoints, each from one host of the fleet.
class Webhooks {
 public:
  // Opens its file, and starts no thread.
  Webhooks(const std::filesystem::path& folder, const ActivePolicy& policy, FleetLink fleet,
           Clock clock);
  ~Webhooks() { stop(); }

  void start();
  // What is not delivered by then waits for the next start.
  void stop();
  // What its thread does a few times a second.
  void work();

  // These three are for any thread, and never wait for the disk or the network.
  [[nodiscard]] bool wants(WebhookTopic topic) const;
  // False if too many are waiting.
  bool publish(WebhookEvent event);
  [[nodiscard]] WebhooksHealth health() const;

 private:
  using Delivery = WebhookQueue::Delivery;
  // Each endpoint has one batch on its way, on a thread of its own, so none holds up another.
  struct Endpoint {
    std::size_t position = 0;  // in the configuration, from 1, since the URL may be secret
    std::vector<Delivery> batch;
    std::future<std::vector<WebhookOutcome>> outcomes;
    Instant paused_until;
    std::int64_t silences = 0;  // attempts in a row without an answer
    std::string failure;
  };

  void save_published(Instant now);
  void distribute(const Policy& policy, Instant now);
  [[nodiscard]] std::optional<bool> claim(const Delivery& delivery, const Policy& policy,
                                          Instant now) const;
  void send_due(const WebhookPolicy& webhook, const std::string& name, Instant now);
  void collect(Endpoint& endpoint, Instant now);

  const ActivePolicy& policy_;
  const FleetLink fleet_;
  const Clock clock_;

  mutable std::mutex mutex_;                            // for the next two
  std::array<std::vector<WebhookEvent>, 4> published_;  // by topic
  WebhooksHealth health_;

  WebhookQueue queue_;
  const std::string claimant_;
  std::stop_source stopping_;
  std::map<std::string, Endpoint> endpoints_;  // by the digest of the URL
  Instant swept_at_;
  std::string failure_;
  LoopThread thread_{"webhooks"};
};

}  // namespace headgate
