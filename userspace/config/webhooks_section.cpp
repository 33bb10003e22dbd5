#include <algorithm>
#include <array>

#include <boost/url/parse.hpp>
#include <boost/url/url_view.hpp>

#include "base/base64.hpp"
#include "config/pem.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxWebhooks = 16;

// It may hold a secret, so the message does not quote it.
std::string parse_webhook_url(std::string_view text) {
  const auto url = boost::urls::parse_uri(text);
  if (!url || url->encoded_host().empty() ||
      (url->scheme_id() != boost::urls::scheme::http &&
       url->scheme_id() != boost::urls::scheme::https))
    throw InputError("this is not an http or https URL", "write it as https://HOST/PATH");
  return std::string(text);
}

std::string read_webhook_secret(const Value& file, const Context& context) {
  constexpr std::string_view kPrefix = "whsec_";
  constexpr std::size_t kLeastBytes = 24;  // by Standard Webhooks
  const std::string text = context.secret(file);
  const auto secret = base64_decode(text.substr(text.starts_with(kPrefix) ? kPrefix.size() : 0));
  if (!secret || secret->size() < kLeastBytes) {
    file.fail("a webhook's secret is whsec_ and at least 24 bytes in Base64",
              "make one with: echo whsec_$(openssl rand -base64 32)");
  }
  return *secret;
}

WebhookPolicy read_webhook(const Value& value, const Context& context) {
  constexpr auto kTopics = std::to_array<std::string_view>({"quota", "anomaly", "ban", "flood"});
  const Mapping keys(value, "a webhook", {"url", "secret_file", "events", "ca_file"});
  WebhookPolicy webhook{
      .url = keys.require("url", R"(add "url: https://HOST/PATH")").parse(parse_webhook_url),
      .secret = read_webhook_secret(
          keys.require("secret_file", "name a file with the secret that signs its events"),
          context)};
  if (const auto file = keys.find("ca_file")) webhook.ca_pem = read_certificates(*file, context);
  if (const auto events = keys.condition("events")) {
    for (const Value& event : events->items()) webhook.topics.set(event.choice(kTopics));
  } else {
    webhook.topics.set();
  }
  return webhook;
}

}  // namespace

std::vector<WebhookPolicy> read_webhooks(const Value& list, const Context& context) {
  std::vector<WebhookPolicy> webhooks;
  for (const Value& item : list.items(kMaxWebhooks)) {
    webhooks.push_back(read_webhook(item, context));
    if (std::ranges::count(webhooks, webhooks.back().url, &WebhookPolicy::url) > 1)
      item.fail("another webhook has this URL", "list all its events in one");
  }
  return webhooks;
}

}  // namespace headgate::config
