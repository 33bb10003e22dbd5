#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/keywords.hpp"
#include "config/listen_address.hpp"
#include "config/pem.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

constexpr Address kLocalhost = Address::from_ipv4(0x7f000001);
constexpr std::uint16_t kDefaultApiPort = 7429;

void read_listeners(const Mapping& keys, const Context& context, ApiPolicy& api) {
  const auto token_file = keys.find("token_file");
  if (token_file && !token_file->is_word("none")) api.token = context.secret(*token_file);
  if (const auto tls = keys.find("tls")) api.tls = read_tls_identity(*tls, context);

  if (!keys.find("listen")) api.listen.push_back({.address = kLocalhost, .port = kDefaultApiPort});
  std::vector<ListenAddress> taken = api.listen;
  const auto read = [&](const Value& value) {
    ListenAddress listener = read_listen_address(value, context, taken);
    if (value.key() == "metrics_listen" || stays_on_this_host(listener)) return listener;
    if (!token_file) {
      value.fail(
          fmt::format("other hosts can reach {}, so it needs a token", value.quoted()),
          R"(set api.token_file, or "token_file: none" if all who can reach it are trusted)");
    }
    if (!api.token.empty() && !api.tls) {
      context.warn(value.where(),
                   fmt::format("without api.tls, the token and API keys reach {} unencrypted",
                               to_string(listener)));
    }
    return listener;
  };
  for (const Value& item : keys.items("listen", 64)) api.listen.push_back(read(item));
  if (const auto grpc = keys.find("grpc_listen"); grpc && !grpc->is_word("off"))
    api.grpc_listen = read(*grpc);
  if (const auto metrics = keys.find("metrics_listen"); metrics && !metrics->is_word("off"))
    api.metrics_listen = read(*metrics);
}

std::vector<HeaderDialect> read_dialects(const std::optional<Value>& list) {
  if (!list) return {HeaderDialect::kDraft6, HeaderDialect::kXRateLimit};
  const auto is_draft = [](HeaderDialect dialect) { return dialect != HeaderDialect::kXRateLimit; };
  std::vector<HeaderDialect> dialects;
  for (const Value& item : list->items()) {
    const auto dialect = item.choice<HeaderDialect>(kHeaderDialectWords);
    if (std::ranges::count(dialects, dialect) != 0) continue;
    if (is_draft(dialect) && std::ranges::any_of(dialects, is_draft)) {
      item.fail("the drafts give one header different meanings",
                "keep one of draft-6, draft-7 and draft-8");
    }
    dialects.push_back(dialect);
  }
  return dialects;
}

void read_header_names(const Mapping& keys, ApiPolicy& api) {
  api.key_header = "X-API-Key";
  api.ip_header = "X-Forwarded-For";
  const std::initializer_list<std::pair<std::string_view, std::string*>> headers = {
      {"key_header", &api.key_header},   {"ip_header", &api.ip_header},
      {"user_header", &api.user_header}, {"tenant_header", &api.tenant_header},
      {"tier_header", &api.tier_header}, {"request_id_header", &api.request_id_header}};
  for (const auto& [key, header] : headers) {
    const auto value = keys.find(key);
    if (!value) continue;
    const std::string name = lowercase(value->text());
    if (name.empty() || name.size() > 128 ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
      value->fail(fmt::format("{} is not the name of a header", key),
                  "write the name alone, such as X-User-Id");
    }
    *header = value->text();
  }
}

std::optional<Limit> read_allowance(const std::optional<Value>& value, const std::string& name,
                                    std::int64_t default_per_minute) {
  if (value && value->is_word("unlimited")) return std::nullopt;
  Limit limit = value ? read_rate(*value)
                      : Limit{.count = default_per_minute,
                              .burst = default_per_minute,
                              .period = {.length = std::chrono::minutes(1)}};
  limit.per = Per::kIp;
  // No configured name has a space, so no limit of the user's shares this counter.
  limit.name = "built-in " + name;
  limit.counter_id = counter_id(limit, {Scope::Kind::kApi});
  limit.name = name;
  return limit;
}

}  // namespace

Mapping api_keys(const Value& section) {
  return {section, "api", {"listen",
                           "grpc_listen",
                           "metrics_listen",
                           "threads",
                           "token_file",
                           "tls",
                           "headers",
                           "default_tier",
                           "key_header",
                           "ip_header",
                           "user_header",
                           "tenant_header",
                           "tier_header",
                           "request_id_header",
                           "allow",
                           "limits",
                           "refund",
                           "preflights",
                           "unknown_keys",
                           "envoy_rules",
                           "envoy_options",
                           "drain_time",
                           "jwt"}};
}

ApiPolicy read_api(const Mapping& keys, const Context& context, LimitReader& limits) {
  ApiPolicy api;
  read_listeners(keys, context, api);
  if (const auto threads = keys.find("threads"); threads && !threads->is_word("auto"))
    api.threads = static_cast<unsigned>(threads->count(0, 1024));
  api.headers = read_dialects(keys.find("headers"));
  const auto tier = keys.find("default_tier");
  api.default_tier = tier ? context.tier(*tier, tier->text()) : "free";
  read_header_names(keys, api);
  api.allow = context.addresses(keys.items("allow"));
  if (const auto list = keys.find("limits"))
    api.limits = limits.read(*list, {Scope::Kind::kApi, "api"});
  api.preflights = read_allowance(keys.find("preflights"), "preflights", 600);
  api.unknown_keys = read_allowance(keys.find("unknown_keys"), "unknown-keys", 60);
  api.jwt = read_jwt_issuers(keys, context);
  api.envoy_rules = read_envoy_rules(keys, context);
  if (const auto time = keys.find("drain_time"))
    api.drain_time = time->duration({}, std::chrono::minutes(1));
  return api;
}

}  // namespace headgate::config
