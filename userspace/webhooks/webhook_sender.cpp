#include "webhooks/webhook_sender.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <ctime>
#include <stdexcept>

#include "base/base64.hpp"
#include "transport/http/http_client.hpp"

namespace headgate {

std::string webhook_signature(std::string_view secret, std::string_view id,
                              std::string_view timestamp, std::string_view body) {
  const std::string content = fmt::format("{}.{}.{}", id, timestamp, body);
  std::string mac(SHA256_DIGEST_LENGTH, '\0');
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(content.data()), content.size(),
           reinterpret_cast<unsigned char*>(mac.data()), nullptr) == nullptr)
    throw std::runtime_error("OpenSSL cannot compute HMAC-SHA256");
  return "v1," + base64_encode(mac);
}

WebhookOutcome post_webhook(const WebhookPolicy& webhook, const std::string& id,
                            const std::string& body, const std::stop_token& stop) {
  // Of this attempt, and by the wall clock, since the receiver refuses an old one as a replay.
  const std::string timestamp = std::to_string(std::time(nullptr));
  try {
    const HttpReply reply =
        fetch({.url = webhook.url,
               .body = body,
               .headers = {"Content-Type: application/json", "webhook-id: " + id,
                           "webhook-timestamp: " + timestamp,
                           "webhook-signature: " +
                               webhook_signature(webhook.secret, id, timestamp, body)},
               .ca_certificates = webhook.ca_pem,
               .timeout = std::chrono::seconds(15),
               .stop = stop});
    return {reply.status / 100 == 2 ? "" : fmt::format("it answered {}", reply.status), true};
  } catch (const std::exception& error) {
    return {error.what()};
  }
}

}  // namespace headgate
