#include "api/check/gateway_request.hpp"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>

#include "base/number.hpp"
#include "base/text.hpp"
#include "transport/http/append.hpp"

namespace headgate {
namespace {

constexpr std::string_view kHopsHeader = "X-Forwarded-For";
constexpr std::string_view kMethodHeader = "X-Forwarded-Method";
constexpr std::string_view kHostHeader = "X-Forwarded-Host";
constexpr std::string_view kUriHeader = "X-Forwarded-Uri";
constexpr std::string_view kAuthorizationHeader = "Authorization";
constexpr std::array<std::string_view, 3> kMethodOverrideHeaders{
    "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"};

// Below the 3 s that the shipped gateways wait for an answer.
constexpr Micros kDefaultMaxDelay = std::chrono::seconds(2);

// Empty if the query lacks it.
std::string_view query_parameter(std::string_view query, std::string_view name) {
  while (!query.empty()) {
    std::string_view parameter = take_item(query, "&");
    if (take_item(parameter, "=") == name) return parameter;
  }
  return {};
}

// Most names differ in length, and most that match do so in case too.
bool is_named(const HttpField& field, std::string_view name) {
  return field.name.size() == name.size() &&
         (field.name == name || equal_ignoring_case(field.name, name));
}

// All the lines with this name, as one list. Only several lines need `storage`.
std::string_view joined_fields(const HttpRequest& request, std::string_view name,
                               std::string& storage) {
  std::string_view list;
  for (const HttpField& field : request.fields) {
    if (!is_named(field, name) || field.value.empty()) continue;
    if (list.empty()) {
      list = field.value;
      continue;
    }
    if (list.data() != storage.data()) storage = list;
    append(storage, ",", field.value);
    list = storage;
  }
  return list;
}

}  // namespace

// A gateway that adds its own line rather than replacing the client's adds it last.
std::string_view last_field(const HttpRequest& request, std::string_view name) {
  if (name.empty()) return {};
  for (const HttpField& field : std::views::reverse(request.fields)) {
    if (is_named(field, name)) return field.value;
  }
  return {};
}

bool token_matches(const ApiPolicy& policy, std::string_view offered) {
  return policy.token.empty() ||
         (offered.size() == policy.token.size() &&
          CRYPTO_memcmp(offered.data(), policy.token.data(), offered.size()) == 0);
}

CheckRequest GatewayRequests::read(const HttpRequest& request, const ApiPolicy& policy) {
  CheckRequest check{.user = last_field(request, policy.user_header),
                     .tenant = last_field(request, policy.tenant_header),
                     .tier = last_field(request, policy.tier_header),
                     .method = last_field(request, kMethodHeader),
                     .host = last_field(request, kHostHeader),
                     .path = last_field(request, kUriHeader),
                     .request_id = last_field(request, policy.request_id_header),
                     .will_settle = false};
  if (check.method.empty()) check.method = request.method;
  // Applications differ on which line of a header counts, so every line does.
  for (const std::string_view name : {std::string_view(policy.key_header), kAuthorizationHeader}) {
    for (const HttpField& field : std::views::reverse(request.fields)) {
      if (is_named(field, name)) offer_api_key(check, field.value);
    }
  }
  for (const HttpField& field : request.fields) {
    for (const std::string_view name : kMethodOverrideHeaders) {
      if (is_named(field, name)) check.method_overrides.push_back(field.value);
    }
  }
  check.preflight = equal_ignoring_case(check.method, "OPTIONS") &&
                    !last_field(request, "Origin").empty() &&
                    !last_field(request, "Access-Control-Request-Method").empty();

  const std::string_view hops = joined_fields(request, kHopsHeader, joined_hops_);
  const std::size_t comma = hops.rfind(',');
  check.ip = comma == std::string_view::npos ? hops : trim(hops.substr(comma + 1));
  if (!is_named({policy.ip_header}, kHopsHeader)) {
    check.forwarded_for = joined_fields(request, policy.ip_header, joined_ip_header_);
  } else if (comma != std::string_view::npos) {
    check.forwarded_for = hops.substr(0, comma);
  }
  return check;
}

void read_auth_parameters(std::string_view parameters, CheckRequest& check) {
  check.max_delay = kDefaultMaxDelay;
  while (!parameters.empty()) {
    std::string_view value = take_item(parameters, ";");
    const std::string_view name = take_item(value, "=");
    if (name == "max_delay_ms") {
      const auto wait_ms = parse_number<std::uint32_t>(value);
      if (!wait_ms)
        throw RequestError("max_delay_ms", "max_delay_ms must be a whole number of milliseconds");
      check.max_delay = std::chrono::milliseconds(*wait_ms);
    } else if (name == "request_id") {
      if (!value.empty()) check.request_id = value;
    } else if (!name.empty()) {
      throw RequestError("parameters", "the path's parameters are max_delay_ms and request_id");
    }
  }
}

bool denies_with_403(std::string_view query) {
  const std::string_view status = query_parameter(query, "deny_status");
  if (!status.empty() && status != "403" && status != "429")
    throw RequestError("deny_status", "deny_status must be 403 or 429");
  return status == "403";
}

std::string_view header_of_member(std::string_view member, const ApiPolicy& policy) {
  if (member == "deny_status" || member == "max_delay_ms" || member == "parameters") return member;
  if (member == "api_key") return policy.key_header;
  if (member == "user") return policy.user_header;
  if (member == "tenant") return policy.tenant_header;
  if (member == "tier") return policy.tier_header;
  if (member == "request_id") return policy.request_id_header;
  if (member == "forwarded_for") return policy.ip_header;
  if (member == "method") return kMethodHeader;
  if (member == "host") return kHostHeader;
  if (member == "path") return kUriHeader;
  return kHopsHeader;  // the address, or the want of any identity
}

}  // namespace headgate
