#include "api/check/gateway_request.hpp"
#include "api/check/json_requests.hpp"
#include "api/envoy/envoy_translation.hpp"
#include "fuzz/targets.hpp"
#include "identity/credentials.hpp"
#include "limiter/request_checks.hpp"

namespace headgate::fuzz {
namespace {

// Whether `read` gave a request that the limiter takes. Any other exception fails the target.
template <typename Read>
bool is_accepted(const Read& read) {
  try {
    read();
    return true;
  } catch (const RequestError& error) {
    require_safe_message(InputError(error.what()));
    return false;
  }
}

void look_up_keys(const CheckRequest& request) {
  static const AccountCache kNoKeys;
  check_bounds(request);
  static const Policy kNoIssuers;
  static TokenVerifier verifier(kNoIssuers, nullptr, system_now);
  OfferedCredentials offered;
  offered.look_up(request, kNoKeys, verifier, system_now());
  require(offered.keys.empty(), "no credential makes up a key");
}

// NAME=VALUE&NAME=VALUE, as one descriptor.
EnvoyRequest as_descriptor(std::string_view text) {
  EnvoyRequest query{.descriptors = {{}}};
  for (std::size_t sign = 0; (sign = text.find('=')) != std::string_view::npos;) {
    const std::size_t end = text.find('&', sign);
    query.descriptors[0].entries.push_back(
        {text.substr(0, sign), text.substr(sign + 1, end - sign - 1)});
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return query;
}

bool check_decision_request(std::string_view text) {
  static JsonRequests bodies;
  is_accepted([&] { check_bounds(bodies.read_settle(text)); });
  is_accepted([&] { look_up_keys(check_of_request(as_descriptor(text))); });
  is_accepted([&] {
    CheckRequest request{.api_key = text};
    denies_with_403(text);
    read_auth_parameters(text, request);
    look_up_keys(request);
  });
  return is_accepted([&] { look_up_keys(bodies.read_check(text)); });
}

}  // namespace

Target decision_requests() {
  return {"decision_requests",
          check_decision_request,
          {R"({"ip":"192.0.2.1","api_key":"Basic YTpi, Bearer k","cost":2,"units":{"tokens":9}})",
           R"({"user":"\u00e9","path":"/a","dry_run":true})", R"({"ticket":"abc","status":200})",
           ";max_delay_ms=5;request_id=a", "remote_address=::1&cost=3&report=true"},
          {"\"", "\\u0000", "null", "[", "{", "1e99", "-1", ",", "&", "=", "Basic "}};
}

}  // namespace headgate::fuzz
