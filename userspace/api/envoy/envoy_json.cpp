#include "api/envoy/envoy_json.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <utility>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "api/envoy/envoy_messages.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "model/decision.hpp"

namespace headgate {
namespace {

// A member of an object, to be read as the type that its name calls for.
struct ProtoMember {
  std::string_view name;
  const json::value& value;

  [[noreturn]] void refuse(std::string_view expected) const {
    throw RequestError(std::string(name), fmt::format("{} must be {}", name, expected));
  }
  [[noreturn]] void refuse_as_unknown() const {
    throw RequestError("", fmt::format("unknown member {}", quote_unless_secret(name)));
  }

  [[nodiscard]] std::string_view text() const {
    if (!value.is_string()) refuse("a string");
    return value.get_string();
  }

  // The mapping allows a number in a string.
  template <typename Number>
  [[nodiscard]] Number number() const {
    boost::system::error_code error;
    const auto read =
        value.is_string() ? parse_number<Number>(text()) : value.to_number<Number>(error);
    if (!read || error) refuse("a whole number that is not negative or too large");
    return *read;
  }

  // A null is an absent member.
  template <typename Read>
  void each_member(const Read& read) const {
    if (!value.is_object()) refuse("an object");
    for (const auto& member : value.get_object()) {
      if (!member.value().is_null()) read(ProtoMember{member.key(), member.value()});
    }
  }

  template <typename Read>
  void each_item(const Read& read) const {
    if (!value.is_array()) refuse("an array");
    for (const json::value& item : value.get_array()) read(ProtoMember{name, item});
  }
};

void read_json_entry(const ProtoMember& object, EnvoyEntry& entry) {
  object.each_member([&](const ProtoMember& member) {
    if (member.name != "key" && member.name != "value") member.refuse_as_unknown();
    (member.name == "key" ? entry.key : entry.value) = member.text();
  });
}

void read_json_limit(const ProtoMember& object, EnvoyRate& rate) {
  object.each_member([&](const ProtoMember& member) {
    if (member.name == "requestsPerUnit" || member.name == "requests_per_unit") {
      rate.requests_per_unit = member.number<std::uint32_t>();
    } else if (member.name == "unit") {
      rate.unit = member.value.is_string() ? envoy_unit_named(member.text())
                                           : envoy_unit_of_number(member.number<std::uint32_t>());
    } else {
      member.refuse_as_unknown();
    }
  });
}

void read_json_descriptor(const ProtoMember& object, EnvoyDescriptor& descriptor) {
  object.each_member([&](const ProtoMember& member) {
    if (member.name == "entries") {
      member.each_item([&](const auto& item) { read_json_entry(item, add_entry(descriptor)); });
    } else if (member.name == "limit") {
      read_json_limit(member, descriptor.limit.emplace());
    } else if (member.name == "hitsAddend" || member.name == "hits_addend") {
      descriptor.hits_addend = member.number<std::uint64_t>();
    } else if (member.name == "isNegativeHits" || member.name == "is_negative_hits") {
      if (!member.value.is_bool()) member.refuse("true or false");
      descriptor.negative_hits = member.value.get_bool();
    } else {
      member.refuse_as_unknown();
    }
  });
}

const char* name_of_code(bool over_limit) { return over_limit ? "OVER_LIMIT" : "OK"; }

// The mapping leaves out what is zero or empty.
json::object json_of_status(const EnvoyStatus& status) {
  json::object out{{"code", name_of_code(status.over_limit)}};
  if (status.limit) {
    json::object& limit = out["currentLimit"].emplace_object();
    if (!status.limit_name.empty()) limit["name"] = status.limit_name;
    if (const std::uint32_t count = status.limit->requests_per_unit)
      limit["requestsPerUnit"] = count;
    if (status.limit->unit != EnvoyUnit::kUnknown) limit["unit"] = name_of(status.limit->unit);
  }
  if (status.remaining != 0) out["limitRemaining"] = status.remaining;
  if (status.limit) out["durationUntilReset"] = fmt::format("{}s", status.reset_seconds);
  return out;
}

std::string padded_base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

}  // namespace

void parse_envoy_request(std::string_view body, json::value& parsed, EnvoyRequest& request) {
  boost::system::error_code error;
  parsed = json::parse(body, error);
  if (error) throw RequestError("", "the body is not valid JSON");
  request = {};
  ProtoMember{"the body", parsed}.each_member([&](const ProtoMember& member) {
    if (member.name == "domain") {
      request.domain = member.text();
    } else if (member.name == "descriptors") {
      member.each_item(
          [&](const ProtoMember& item) { read_json_descriptor(item, add_descriptor(request)); });
    } else if (member.name == "hitsAddend" || member.name == "hits_addend") {
      request.hits_addend = member.number<std::uint32_t>();
    } else {
      member.refuse_as_unknown();
    }
  });
  if (request.domain.empty()) throw RequestError("domain", "the call has no domain");
}

std::string serialize_envoy_response(const EnvoyRequest& request, const EnvoyResponse& response) {
  json::object out{{"overallCode", name_of_code(response.over_limit)}};
  json::array& statuses = out["statuses"].emplace_array();
  for (const EnvoyStatus& status : response.statuses) statuses.emplace_back(json_of_status(status));
  json::array headers;
  for (const auto& [name, value] : headers_of(response))
    headers.emplace_back(json::object{{"key", name}, {"value", value}});
  if (!headers.empty()) out["responseHeadersToAdd"] = std::move(headers);
  if (!response.body.empty()) out["rawBody"] = padded_base64(response.body);
  if (response.metadata) out["dynamicMetadata"] = dynamic_metadata(request, *response.metadata);
  return json::serialize(out);
}

}  // namespace headgate
