#include "api/envoy/envoy_translation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "api/check/decision_bodies.hpp"
#include "api/check/json_requests.hpp"
#include "api/check/rate_headers.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

constexpr std::string_view kProblemTypeLine = "Content-Type: application/problem+json\r\n";

// The values are left out, since one may be a secret.
[[noreturn]] void refuse_two_values(std::string_view member) {
  throw RequestError(std::string(member),
                     fmt::format("the descriptors give two values for {}", quote(member)));
}

void merge_text(std::string_view& held, std::string_view value, std::string_view member) {
  if (!held.empty() && held != value) refuse_two_values(member);
  held = value;
}

template <typename Value>
void merge_value(std::optional<Value>& held, Value value, std::string_view member) {
  if (held && *held != value) refuse_two_values(member);
  held = value;
}

[[noreturn]] void refuse_amount(const char* member) {
  throw RequestError(member,
                     fmt::format("{} must be a whole number from 0 to {}", member, kMaxAmount));
}

std::int64_t cost_in_entry(std::string_view text) {
  const auto cost = parse_number<std::int64_t>(text);
  if (!cost || *cost < 0 || *cost > kMaxAmount) refuse_amount("cost");
  return *cost;
}

bool flag_in_entry(std::string_view name, std::string_view text) {
  if (text != "true" && text != "false")
    throw RequestError(std::string(name), fmt::format("{} must be true or false", name));
  return text == "true";
}

// The request's addend is 0 when Envoy has none. A descriptor's own may really be 0.
std::optional<std::int64_t> addend_of(const EnvoyDescriptor& descriptor,
                                      const EnvoyRequest& request) {
  if (descriptor.negative_hits || descriptor.hits_addend > std::uint64_t{kMaxAmount}) {
    refuse_amount("hits_addend");
  }
  if (descriptor.hits_addend) return static_cast<std::int64_t>(*descriptor.hits_addend);
  if (request.hits_addend != 0) return request.hits_addend;
  return std::nullopt;
}

void merge_unit(std::vector<UnitAmount>& units, UnitAmount added) {
  // The limiter has a lower limit. This one keeps the search below short.
  constexpr std::size_t kMostUnitsRead = 256;
  const auto held = std::ranges::find(units, added.unit, &UnitAmount::unit);
  if (held != units.end()) {
    if (held->amount != added.amount) refuse_two_values("units");
  } else if (units.size() < kMostUnitsRead) {
    units.push_back(added);
  } else {
    throw RequestError("units", "the descriptors name too many units");
  }
}

std::uint32_t saturated(std::int64_t count) {
  return static_cast<std::uint32_t>(
      std::min<std::int64_t>(count, std::numeric_limits<std::uint32_t>::max()));
}

EnvoyUnit unit_of_window(std::int64_t seconds) {
  return envoy_unit_of_number(std::ranges::find(kEnvoyUnitSeconds, seconds) -
                              kEnvoyUnitSeconds.begin());
}

}  // namespace

CheckRequest check_of_request(const EnvoyRequest& request) {
  // Envoy cannot be made to wait.
  CheckRequest check{.will_settle = false, .max_delay = Micros::zero()};
  std::optional<bool> dry_run;
  std::optional<bool> reported;
  bool has_origin = false;
  bool asks_for_method = false;
  std::optional<std::int64_t> cost_of_request;
  for (const auto& descriptor : request.descriptors) {
    std::string_view unit;
    for (auto [name, value] : descriptor.entries) {
      if (name == "remote_address") name = "ip";
      if (value.empty()) continue;
      if (std::string_view* member = text_member(check, name)) {
        merge_text(*member, value, name);
      } else if (name == "unit") {
        merge_text(unit, value, name);
      } else if (name == "cost") {
        merge_value(check.cost, cost_in_entry(value), name);
      } else if (name == "dry_run") {
        merge_value(dry_run, flag_in_entry(name, value), name);
      } else if (name == "report") {
        merge_value(reported, flag_in_entry(name, value), name);
      } else if (name == "preflight") {
        merge_value(check.preflight, flag_in_entry(name, value), name);
      } else if (name == "api_key") {
        offer_api_key(check, value);
      } else if (name == "method_override") {
        check.method_overrides.push_back(value);
      } else {
        has_origin |= name == "origin";
        asks_for_method |= name == "access_control_request_method";
      }
    }
    const auto addend = addend_of(descriptor, request);
    if (!unit.empty()) {
      merge_unit(check.units, {unit, addend.value_or(1)});
    } else if (descriptor.hits_addend) {
      merge_value(check.cost, *addend, "cost");
    } else {
      cost_of_request = addend;
    }
  }
  if (!check.cost) check.cost = cost_of_request;
  check.dry_run = dry_run.value_or(false);
  check.reported = reported.value_or(false);
  if (has_origin && asks_for_method) check.preflight = true;
  return check;
}

EnvoyResponse response_of_decision(const Decision& decision, const EnvoyRequest& request,
                                   std::span<const HeaderDialect> dialects) {
  // Envoy refuses on OVER_LIMIT alone, so that stands for a ban and for on_failure: deny too.
  EnvoyResponse response{.over_limit = decision.result != Result::kAllowed};
  EnvoyStatus status{.over_limit = response.over_limit};
  if (const LimitStatus* most_restrictive = decision.most_restrictive) {
    const Limit& limit = *most_restrictive->limit;
    status.limit = {saturated(limit.burst), unit_of_window(window_seconds(limit))};
    status.limit_name = limit.name;
    status.remaining = saturated(most_restrictive->remaining);
    status.reset_seconds = ceil_seconds(most_restrictive_wait(decision));
  }
  response.statuses.assign(request.descriptors.size(), status);
  append_rate_headers(response.header_lines, decision, dialects);
  if (response.over_limit) {
    append_refusal_headers(response.header_lines, decision);
    append_cors_headers(response.header_lines, dialects);
    response.header_lines += kProblemTypeLine;
    if (const int http_status = refusal_status(decision); http_status != 429)
      response.header_lines += fmt::format("Headgate-Status: {}\r\n", http_status);
    append_refusal_body(response.body, decision);
  } else if (status.limit) {
    append_exposed_headers(response.header_lines, dialects);
  }
  return response;
}

std::optional<EnvoyResponse> response_of_error(CheckRequest check, const EnvoyRequest& request,
                                               const RequestError& error) {
  const std::string_view* text =
      error.member() == "api_key" ? &check.api_key : text_member(check, error.member());
  if (text == nullptr || text->empty() || error.member() == "tier") return std::nullopt;
  HttpResponse problem;
  // Envoy sends 429, whatever the body says.
  problem.set_problem(429, "invalid_request", error.what(), error.member());
  return EnvoyResponse{
      .over_limit = true,
      .statuses = std::vector(request.descriptors.size(), EnvoyStatus{.over_limit = true}),
      .header_lines = std::string(kProblemTypeLine),
      .body = std::move(problem.body)};
}

}  // namespace headgate
