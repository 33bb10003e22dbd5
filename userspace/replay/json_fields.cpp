#include "replay/json_fields.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

namespace json = boost::json;

using FieldNames = std::pair<LogField, std::string_view>;

// The better first: nginx's variables, what people rename them to, and the members of Caddy, Istio,
// Envoy Gateway, CloudFront, Elastic's schema and Google Cloud's httpRequest.
constexpr auto kUsualNames = std::to_array<FieldNames>({
    {kPeerField,
     "remote_addr remote_ip request.remote_ip request.remote_addr remote_address client_ip "
     "request.client_ip ip client_addr client remote source.ip client.address src_ip "
     "httpRequest.remoteIp downstream_remote_address network.client.ip c-ip proxy_protocol_addr"},
    {kRequestLineField, "request request_line"},
    {kMethodField,
     "request_method method http_method verb http.request.method httpRequest.requestMethod "
     "cs-method"},
    // Not "host" alone, which collectors also use for the machine that wrote the line.
    {kHostField, "http_host request.host authority vhost server_name url.domain x-host-header"},
    {kPathField,
     "request_uri url.original x-envoy-origin-path uri path request_path url.path request_url url "
     "http.url httpRequest.requestUrl cs-uri-stem"},
    {kStatusField,
     "status status_code response_status response_code http_status http.status_code "
     "http.response.status_code httpRequest.status sc-status"},
    {kStartTimeField, "start_time"},
    {kEndTimeField, "msec ts time_iso8601 time_local time timestamp datetime date"},
    {kDurationField, "request_time duration time-taken"},
    {kApiKeyField, "api_key"},
    {kKeyIdField, "key_id"},
    {kUserField, "user_id"},
    {kLoginField, "user remote_user"},
    {kTenantField, "tenant"},
    {kTierField, "tier"},
});
constexpr std::string_view kOtherForwardedForNames =
    "proxy_add_x_forwarded_for x_forward_for forwarded_for xff";
// Objects whose members are named after them, and objects that only hold the record.
constexpr std::string_view kNamingObjects =
    "request response http http.request http.response httpRequest url source client network "
    "network.client";
constexpr auto kRecordObjects = std::to_array<std::string_view>(
    {"nginx", "access", "fields", "json", "jsonpayload", "log", "logprocessed", "message"});

// Layouts whose members a client's headers could pass for, or that use a usual name otherwise.
struct FixedLayout {
  std::array<std::string_view, 2> marks;
  std::vector<FieldNames> pointers;
  std::string_view headers;  // a pointer to the object that holds them
  std::string_view header_prefix;
};

const std::array<FixedLayout, 3> kFixedLayouts{{
    // Traefik. ClientHost is X-Forwarded-For if it trusted the peer, and else the peer.
    {{"DownstreamStatus", "RequestMethod"},
     {{kPeerField, "/ClientAddr /ClientHost"},
      {kForwardedForField, "/ClientHost"},
      {kMethodField, "/RequestMethod"},
      {kHostField, "/RequestHost"},
      {kPathField, "/RequestPath"},
      {kStatusField, "/DownstreamStatus"},
      {kStartTimeField, "/StartUTC /StartLocal /time"},
      {kLoginField, "/ClientUsername"}},
     "",
     "request_"},
    // Cloudflare's Logpush.
    {{"EdgeStartTimestamp", "ClientIP"},
     {{kPeerField, "/ClientIP"},
      {kMethodField, "/ClientRequestMethod"},
      {kHostField, "/ClientRequestHost"},
      {kPathField, "/ClientRequestURI /ClientRequestPath"},
      {kStatusField, "/EdgeResponseStatus"},
      {kStartTimeField, "/EdgeStartTimestamp"}},
     "/RequestHeaders"},
    // Kong's logging plugins.
    {{"started_at", "latencies"},
     {{kPeerField, "/client_ip"},
      {kMethodField, "/request/method"},
      {kHostField, "/request/headers/host"},
      {kPathField, "/request/uri"},
      {kStatusField, "/response/status"},
      {kStartTimeField, "/started_at"},
      {kUserField, "/consumer/username /consumer/id"}},
     "/request/headers"},
}};

// "remote_addr", "remoteAddr" and "Remote-Addr" are one name.
void append_name(std::string& name, std::string_view key) {
  for (const char c : key) {
    if (c >= 'A' && c <= 'Z')
      name += static_cast<char>(c - 'A' + 'a');
    else if (c != '_' && c != '-' && c != '.' && c != '@')
      name += c;
  }
}

std::string plain_name(std::string_view key) {
  std::string name;
  append_name(name, key);
  return name;
}

// Caddy, Traefik and Kong put a word in the place of a credential.
bool has_value(const json::value& value) {
  if (value.is_array()) return !value.get_array().empty() && has_value(value.get_array().back());
  if (!value.is_string()) return value.is_number();
  const std::string_view text = value.get_string();
  return !unless_dash(text).empty() && text != "REDACTED";
}

// Some layouts call the duration "time".
bool is_short_number(const json::value& value) {
  constexpr double kMaxSeconds = 1e8;
  if (value.is_number()) return value.to_number<double>() < kMaxSeconds;
  return value.is_string() &&
         value.get_string().size() < std::string_view("2026-12-25").size() - 1 &&
         parse_number<double>(value.get_string());
}

const json::value* member_at(const json::value& holder, std::string_view pointer) {
  json::error_code absent;
  return holder.find_pointer(pointer, absent);
}

}  // namespace

JsonFields::JsonFields(const ApiPolicy& policy) {
  std::size_t rank = 0;
  const auto add = [&](LogField field, std::string_view names) {
    while (!names.empty()) meanings_[plain_name(take_word(names))].push_back({field, ++rank});
  };
  for (const auto& [field, header] : {std::pair{kForwardedForField, policy.ip_header},
                                      {kApiKeyField, policy.key_header},
                                      {kUserField, policy.user_header},
                                      {kTenantField, policy.tenant_header},
                                      {kTierField, policy.tier_header},
                                      {kAuthorizationField, "Authorization"}}) {
    if (header.empty()) continue;
    headers_.push_back({header, field});
    add(field, "http_" + header);
    add(field, header);
  }
  if (equal_ignoring_case(policy.ip_header, "X-Forwarded-For"))
    add(kForwardedForField, kOtherForwardedForNames);
  for (const auto& [field, names] : kUsualNames) add(field, names);
  add(kLogFields, kNamingObjects);
}

void JsonFields::collect(const json::value& line) {
  found_ = {};
  if (collect_fixed_layout(line)) return;
  name_.clear();
  collect_by_name(line.get_object(), 0);
}

bool JsonFields::collect_fixed_layout(const json::value& line) {
  const auto is_member = [&](std::string_view name) { return line.get_object().contains(name); };
  const auto layout = std::ranges::find_if(kFixedLayouts, [&](const FixedLayout& candidate) {
    return std::ranges::all_of(candidate.marks, is_member);
  });
  if (layout == kFixedLayouts.end()) return false;
  for (auto [field, pointers] : layout->pointers) {
    while (found_[field] == nullptr && !pointers.empty()) {
      const json::value* value = member_at(line, take_word(pointers));
      if (value != nullptr && has_value(*value)) found_[field] = value;
    }
  }
  collect_headers(member_at(line, layout->headers), layout->header_prefix);
  return true;
}

void JsonFields::collect_by_name(const json::object& holder, int depth) {
  constexpr int kMaxDepth = 3;
  const std::size_t outer_bytes = name_.size();
  for (const auto& member : holder) {
    const json::value& value = member.value();
    name_.resize(outer_bytes);
    append_name(name_, member.key());
    const auto known = meanings_.find(name_);
    if (value.is_object() && depth < kMaxDepth) {
      if (name_ == "requestheaders") {
        collect_headers(&value, "");
      } else if (std::ranges::count(kRecordObjects, name_) != 0) {
        name_.clear();
        collect_by_name(value.get_object(), depth + 1);
      } else if (known != meanings_.end() && known->second.back().field == kLogFields) {
        collect_by_name(value.get_object(), depth + 1);
      }
    }
    if (known == meanings_.end() || !has_value(value)) continue;
    for (const auto& [field, rank] : known->second) {
      if (field == kLogFields || (found_[field] != nullptr && ranks_[field] <= rank) ||
          (field == kEndTimeField && is_short_number(value)))
        continue;
      found_[field] = &value;
      ranks_[field] = rank;
    }
  }
}

// By their exact names, since a client chooses them.
void JsonFields::collect_headers(const json::value* holder, std::string_view prefix) {
  if (holder == nullptr || !holder->is_object()) return;
  for (const auto& header : holder->get_object()) {
    const std::string_view key = header.key();
    if (!key.starts_with(prefix)) continue;
    for (const auto& [name, field] : headers_) {
      if (!equal_ignoring_case(key.substr(prefix.size()), name) || !has_value(header.value()))
        continue;
      found_[field] = &header.value();
      ranks_[field] = 0;
    }
  }
}

}  // namespace headgate::replay
