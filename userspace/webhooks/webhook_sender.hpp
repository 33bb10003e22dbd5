#pragma once

#include <stop_token>
#include <string>
#include <string_view>

#include "config/history_policy.hpp"

namespace headgate {

// The header webhook-signature of Standard Webhooks, version 1.
std::string webhook_signature(std::string_view secret, std::string_view id,
                              std::string_view timestamp, std::string_view body);

struct WebhookOutcome {
  std::string failure;  // empty: delivered
  bool answered = false;
};

// One attempt, blocking.
WebhookOutcome post_webhook(const WebhookPolicy& webhook, const std::string& id,
                            const std::string& body, const std::stop_token& stop);

}  // namespace headgate
