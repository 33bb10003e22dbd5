#pragma once

#include <string_view>

#include "api/api.hpp"
#include "api/check/gateway_request.hpp"
#include "api/check/json_requests.hpp"
#include "transport/http/http.hpp"

namespace headgate {

inline constexpr std::string_view kAuthPath = "/v1/auth";

class EnvoyService;

// The HTTP routes, as one worker serves them.
class HttpRoutes {
 public:
  HttpRoutes(ApiWorker worker, ApiProbes probes, EnvoyService& envoy);

  // Every route, behind the token.
  void serve_api(HttpExchange& exchange);
  // The metrics and health routes alone, with no token.
  void serve_monitoring(HttpExchange& exchange);

 private:
  void check(HttpExchange& exchange);
  void settle(HttpExchange& exchange);
  void auth(HttpExchange& exchange);
  void rate_limit(HttpExchange& exchange);
  void metrics(HttpExchange& exchange);
  void readiness(HttpExchange& exchange) const;
  void envoy_json(HttpExchange& exchange);
  void envoy_health(HttpExchange& exchange) const;

  void free_slots_if_undelivered(HttpExchange& exchange, const Decision& decision) const;
  void answer_check(HttpExchange& exchange, const Decision& decision);
  void answer_gateway(HttpExchange& exchange, const Decision& decision, bool as_403);
  void answer_limits(HttpExchange& exchange, const Decision& decision);

  const ApiPolicy& policy() { return worker_.limiter->policy()->api; }

  ApiWorker worker_;
  ApiProbes probes_;
  EnvoyService& envoy_;
  JsonRequests json_;
  GatewayRequests gateway_;
};

}  // namespace headgate
