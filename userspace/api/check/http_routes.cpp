#include "api/check/http_routes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "api/check/decision_bodies.hpp"
#include "api/check/rate_headers.hpp"
#include "api/envoy/envoy_service.hpp"
#include "base/text.hpp"
#include "transport/http/append.hpp"

namespace headgate {
namespace {

constexpr std::string_view kJsonType = "application/json";
constexpr std::string_view kRateLimitPath = "/v1/rate-limit";

void answer_problem(HttpExchange& exchange, int status, std::string_view error,
                    std::string_view detail, std::string_view member = {}) {
  exchange.response.set_problem(status, error, detail, member);
  exchange.finish();
}

// Answers 405 otherwise. GET includes HEAD.
bool require_method(HttpExchange& exchange, std::string_view method) {
  const std::string_view sent = exchange.request.method;
  if (sent == method || (method == "GET" && sent == "HEAD")) return true;
  append(exchange.response.fields, "Allow: ", method, method == "GET" ? ", HEAD\r\n" : "\r\n");
  answer_problem(exchange, 405, "method_not_allowed",
                 fmt::format("{} takes {}.", exchange.request.path, method));
  return false;
}

void answer_text(HttpExchange& exchange, std::string_view text) {
  exchange.response.content_type = "text/plain; charset=utf-8";
  exchange.response.body = text;
  exchange.finish();
}

void set_refusal(HttpResponse& response, const Decision& decision) {
  response.status = refusal_status(decision);
  response.content_type = "application/problem+json";
  append_refusal_headers(response.fields, decision);
  append_refusal_body(response.body, decision);
}

// nginx takes no refusal but 401 or 403 from an authoriser, discards its body, and closes the
// connection if there is one. So all that it needs to rebuild the refusal travels in headers.
void to_auth_request_response(HttpResponse& response) {
  append(response.fields, "Headgate-Status: ", response.status,
         "\r\nHeadgate-Problem: ", response.body, "\r\n");
  response.status = 403;
  response.content_type = {};
  response.body.clear();
}

void answer_settlement(HttpExchange& exchange, SettleResult result) {
  switch (result) {
    case SettleResult::kSettled:
      exchange.response.content_type = kJsonType;
      exchange.response.body = R"({"settled":true})";
      return exchange.finish();
    case SettleResult::kAlreadySettled:
      return answer_problem(exchange, 409, "already_settled",
                            "This ticket has been settled before. Nothing changed.");
    case SettleResult::kExpired:
      return answer_problem(exchange, 410, "ticket_expired",
                            "This ticket has expired. Nothing changed.");
    case SettleResult::kUnavailable:
      return answer_problem(exchange, 503, "store_unavailable",
                            "The store cannot be reached. It is safe to send this ticket again.");
  }
}

}  // namespace

HttpRoutes::HttpRoutes(ApiWorker worker, ApiProbes probes, EnvoyService& envoy)
    : worker_(worker), probes_(std::move(probes)), envoy_(envoy) {}

void HttpRoutes::serve_api(HttpExchange& exchange) {
  const std::string_view path = exchange.request.path;
  const ApiPolicy& api = policy();
  if (!api.token.empty() && path != "/healthz" && path != "/readyz" && path != "/healthcheck" &&
      !token_matches(api, last_field(exchange.request, "Headgate-Token"))) {
    exchange.response.fields = "WWW-Authenticate: Headgate-Token\r\n";
    return answer_problem(exchange, 401, "invalid_token",
                          "The Headgate-Token header is missing or wrong.");
  }
  const bool is_auth = path.substr(0, path.find(';')) == kAuthPath;
  try {
    if (is_auth) return auth(exchange);
    if (path == "/v1/check") return check(exchange);
    if (path == "/v1/settle") return settle(exchange);
    if (path == kRateLimitPath) return rate_limit(exchange);
    if (path == "/json") return envoy_json(exchange);
    serve_monitoring(exchange);
  } catch (const RequestError& error) {
    const bool from_headers = is_auth || path == kRateLimitPath;
    answer_problem(exchange, 400, "invalid_request", error.what(),
                   from_headers ? header_of_member(error.member(), policy()) : error.member());
  }
}

void HttpRoutes::serve_monitoring(HttpExchange& exchange) {
  const std::string_view path = exchange.request.path;
  if (path == "/metrics") {
    if (require_method(exchange, "GET")) metrics(exchange);
  } else if (path == "/healthz") {
    if (require_method(exchange, "GET")) answer_text(exchange, "ok\n");
  } else if (path == "/readyz") {
    if (require_method(exchange, "GET")) readiness(exchange);
  } else if (path == "/healthcheck") {
    if (require_method(exchange, "GET")) envoy_health(exchange);
  } else {
    answer_problem(exchange, 404, "not_found",
                   fmt::format("This listener has no route {}.", quote_path_unless_secret(path)));
  }
}

// The callbacks below capture two pointers, which std::function holds without allocating.

void HttpRoutes::check(HttpExchange& exchange) {
  if (!require_method(exchange, "POST")) return;
  const CheckRequest& request = json_.read_check(exchange.request.body);
  // A retry with the same id gets the same ticket, and with it the slots.
  if (!request.request_id.empty()) {
    return worker_.limiter->check(
        request, [this, &exchange](const Decision& decision) { answer_check(exchange, decision); });
  }
  worker_.limiter->check(request, [this, &exchange](const Decision& decision) {
    free_slots_if_undelivered(exchange, decision);
    answer_check(exchange, decision);
  });
}

// An asker that has given up never gets the ticket. It may have served the request all the same,
// so nothing is refunded.
void HttpRoutes::free_slots_if_undelivered(HttpExchange& exchange, const Decision& decision) const {
  const auto is_slot = [](const LimitStatus& status) {
    return status.limit->algorithm == Algorithm::kConcurrency;
  };
  if (decision.ticket.empty() || std::ranges::none_of(decision.limits, is_slot)) return;
  exchange.if_undelivered = [limiter = worker_.limiter, ticket = decision.ticket] {
    limiter->settle({.ticket = ticket}, [](SettleResult) {});
  };
}

void HttpRoutes::answer_check(HttpExchange& exchange, const Decision& decision) {
  HttpResponse& response = exchange.response;
  append_rate_headers(response.fields, decision, policy().headers);
  if (decision.result == Result::kAllowed) {
    response.content_type = kJsonType;
    append_allowed_body(response.body, decision);
  } else {
    set_refusal(response, decision);
  }
  exchange.finish();
}

void HttpRoutes::settle(HttpExchange& exchange) {
  if (!require_method(exchange, "POST")) return;
  worker_.limiter->settle(
      json_.read_settle(exchange.request.body),
      [&exchange](SettleResult result) { answer_settlement(exchange, result); });
}

void HttpRoutes::auth(HttpExchange& exchange) {
  CheckRequest request = gateway_.read(exchange.request, policy());
  read_auth_parameters(exchange.request.path.substr(kAuthPath.size()), request);
  if (denies_with_403(exchange.request.query)) {
    worker_.limiter->check(request, [this, &exchange](const Decision& decision) {
      answer_gateway(exchange, decision, /*as_403=*/true);
    });
  } else {
    worker_.limiter->check(request, [this, &exchange](const Decision& decision) {
      answer_gateway(exchange, decision, /*as_403=*/false);
    });
  }
}

void HttpRoutes::answer_gateway(HttpExchange& exchange, const Decision& decision, bool as_403) {
  HttpResponse& response = exchange.response;
  const auto& dialects = policy().headers;
  append_rate_headers(response.fields, decision, dialects);
  if (decision.result == Result::kAllowed) {
    response.status = 204;
    // Whether that origin may read the answer at all is the application's decision.
    if (!last_field(exchange.request, "Origin").empty()) {
      append_exposed_headers(response.fields, dialects);
    }
    return exchange.finish(decision.delay);
  }
  set_refusal(response, decision);
  // The application, which would have added its own, never sees this request.
  append_cors_headers(response.fields, dialects);
  if (as_403) to_auth_request_response(response);
  exchange.finish();
}

void HttpRoutes::rate_limit(HttpExchange& exchange) {
  HttpResponse& response = exchange.response;
  append_cors_headers(response.fields, policy().headers);
  if (exchange.request.method == "OPTIONS") {
    response.status = 204;
    // The wildcard does not cover Authorization.
    response.fields +=
        "Access-Control-Allow-Methods: GET, HEAD\r\n"
        "Access-Control-Allow-Headers: *, Authorization\r\n"
        "Access-Control-Max-Age: 7200\r\n";
    return exchange.finish();
  }
  if (!require_method(exchange, "GET")) return;
  worker_.limiter->describe(
      gateway_.read(exchange.request, policy()),
      [this, &exchange](const Decision& decision) { answer_limits(exchange, decision); });
}

void HttpRoutes::answer_limits(HttpExchange& exchange, const Decision& decision) {
  HttpResponse& response = exchange.response;
  append_rate_headers(response.fields, decision, policy().headers);
  if (decision.result != Result::kAllowed) {
    set_refusal(response, decision);
  } else {
    response.content_type = kJsonType;
    response.fields += "Cache-Control: no-store\r\n";
    append_limits_body(response.body, decision);
  }
  exchange.finish();
}

void HttpRoutes::metrics(HttpExchange& exchange) {
  probes_.metrics([loop = worker_.loop, &exchange](std::string exposition) {
    loop->post([&exchange, text = std::move(exposition)]() mutable {
      exchange.response.content_type = "text/plain; version=0.0.4; charset=utf-8";
      exchange.response.body = std::move(text);
      exchange.finish();
    });
  });
}

void HttpRoutes::envoy_json(HttpExchange& exchange) {
  if (require_method(exchange, "POST")) envoy_.serve_json(exchange);
}

// Readiness, in the words and with the status that envoyproxy/ratelimit uses.
void HttpRoutes::envoy_health(HttpExchange& exchange) const {
  const std::string why_not = probes_.why_not_ready();
  why_not.empty() ? answer_text(exchange, "OK")
                  : answer_problem(exchange, 500, "not_ready", why_not);
}

void HttpRoutes::readiness(HttpExchange& exchange) const {
  const std::string why_not = probes_.why_not_ready();
  why_not.empty() ? answer_text(exchange, "ready\n")
                  : answer_problem(exchange, 503, "not_ready", why_not);
}

}  // namespace headgate
