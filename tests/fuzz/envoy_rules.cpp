#include "config/envoy_rules.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "api/envoy/envoy_json.hpp"
#include "config/load_policy.hpp"
#include "fuzz/targets.hpp"
#include "limiter/envoy_counting.hpp"
#include "model/decision.hpp"

namespace headgate::fuzz {
namespace {

constexpr std::string_view kRulesSeed = R"(domain: d
descriptors:
- {key: a, value: "x*y*", share_threshold: true, rate_limit: {unit: DAY, requests_per_unit: 0x2}}
- key: a
  metadata: {m: [1.5, "2", yes, {n: ~}]}
  quota_mode: y
  rate_limit: {name: n, unit: second, requests_per_unit: 1_0, replaces: [{name: o}]}
  descriptors: [{key: b, detailed_metric: true, rate_limit: {unlimited: true}}]
)";
constexpr std::string_view kCallSeed =
    R"({"domain":"d","hitsAddend":2,"descriptors":[{"entries":[{"key":"a","value":"xyz"}]},)"
    R"({"entries":[{"key":"a","value":"1,%=#"}],"hitsAddend":"3","isNegativeHits":true},)"
    R"({"entries":[{"key":"a"},{"key":"b"}],"limit":{"requestsPerUnit":1,"unit":"WEEK"}}]})";

PolicyPtr policy_with_rules(std::string_view yaml) {
  const PolicyFiles files{{"/headgate.yaml", "api: {envoy_rules: /rules}"},
                          {"/rules", json::serialize(json::object{{"rules.yaml", yaml}})}};
  return load_policy({.path = "/headgate.yaml"}, files).policy;
}

// Against counters that are empty.
void answer_envoy_call(const EnvoyRules& rules, std::string_view body) {
  json::value parsed;
  EnvoyRequest request;
  parse_envoy_request(body, parsed, request);
  const EnvoyRule& domain = rules.domains.begin()->second;
  EnvoyCounting counting;
  counting.plan(domain, request);
  ChargeResult result;
  for (const Charge& charge : counting.request.charges) {
    require(charge.amount < charge.limit->burst && charge.limit->burst <= kMaxAmount,
            "a window has room to count the hits");
    result.statuses.push_back({.remaining = charge.limit->burst - charge.amount});
  }
  counting.take(result);
  EnvoyResponse response;
  counting.respond(rules.options, std::nullopt, result.at, response);
  const json::value answer = json::parse(serialize_envoy_response(request, response), {}, {});
  require(answer.at("statuses").as_array().size() == request.descriptors.size(),
          "each descriptor has a status, in JSON that is valid");
  for (const EnvoyItem& item : counting.items) {
    const std::string& subject = item.match.subject;
    if (!item.rate || subject.find('=') == std::string::npos) continue;
    EnvoyMatch again;
    again.find_subject(&rules, subject);
    require(again.subject == subject, "a subject that is shown can be asked about");
  }
}

bool check_envoy_rules(std::string_view yaml) {
  const auto policy = unless_refused([&] { return policy_with_rules(yaml); });
  if (policy) answer_envoy_call(*(*policy)->api.envoy_rules, kCallSeed);
  return policy.has_value();
}

bool check_envoy_json(std::string_view body) {
  static const PolicyPtr kPolicy = policy_with_rules(kRulesSeed);
  try {
    answer_envoy_call(*kPolicy->api.envoy_rules, body);
    return true;
  } catch (const RequestError& error) {
    require_safe_message(InputError(error.what()));
    return false;
  }
}

}  // namespace

Target envoy_rules() {
  return {"envoy_rules",
          check_envoy_rules,
          {std::string(kRulesSeed), "domain: d\ndescriptors: [{key: a, metadata: {k: v}}]"},
          {"*", "_", "\n- key: a\n", "unit: week", "&a ", "*a", "-0b1", "\"\\xff\"", "~"}};
}

Target envoy_json() {
  return {
      "envoy_json",
      check_envoy_json,
      {std::string(kCallSeed),
       R"({"domain":"d","descriptors":[{"entries":[{"key":"a","value":"/files/2026/report_a.b:c|d, e%2C and a long tail"}]}]})"},
      {"null", "18446744073709551615", "\\u0000", "0123456789abcdef", "{},", "-1", "1e3"}};
}

}  // namespace headgate::fuzz
