#include "daemon/control.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/url_view.hpp>

#include "base/text.hpp"

namespace headgate {
namespace {

json::value show_status(Control& control, const ControlCall& /*call*/) {
  return status_json(control.snapshot(), control.paths);
}

json::value show_stats(Control& control, const ControlCall& /*call*/) {
  return stats_json(control.snapshot());
}

json::value show_top(Control& control, const ControlCall& /*call*/) {
  constexpr std::size_t kRowsOfEach = 20;
  return top_json(control.snapshot(), control.keeper.heaviest(kRowsOfEach),
                  control.stats.busiest_callers(kRowsOfEach));
}

json::value reload_policy(Control& control, const ControlCall& /*call*/) {
  const Warnings warnings = control.reload();
  return json::object{{"warnings", json::array(warnings.begin(), warnings.end())}};
}

json::value detach_edge(Control& control, const ControlCall& /*call*/) {
  const auto interfaces = control.keeper.detach();
  control.snapshot();  // readiness follows at once
  return json::object{{"detached", json::array(interfaces.begin(), interfaces.end())}};
}

EventLoop& with_accounts(Control& control) { return control.accounts_loop; }
EventLoop& with_bulk(Control& control) { return control.bulk_loop; }

struct ControlRoute {
  std::string_view method;
  std::string_view path;  // a final slash is followed by the target
  json::value (*handle)(Control&, const ControlCall&) = nullptr;
  EventLoop& (*loop)(Control&) = nullptr;  // if not the socket's
  // In place of `handle`, for a body or an answer that is too large to hold as a JSON value.
  std::string (*handle_bytes)(Control&, const ControlCall&, std::string& body) = nullptr;
  std::string_view content_type = "application/json";

  [[nodiscard]] bool covers(std::string_view requested) const {
    if (!path.ends_with('/')) return requested == path;
    return requested.starts_with(path) && requested.size() > path.size();
  }
};

constexpr auto kControlRoutes = std::to_array<ControlRoute>({
    {"GET", "/v1/status", show_status},
    {"GET", "/v1/stats", show_stats},
    {"GET", "/v1/top", show_top},
    {"POST", "/v1/reload", reload_policy},
    {"POST", "/v1/detach", detach_edge},
    {"GET", "/v1/keys", control_routes::list_keys},
    {"POST", "/v1/keys", control_routes::add_key, with_accounts},
    {"PATCH", "/v1/keys", nullptr, with_bulk, control_routes::import_keys},
    {"GET", "/v1/keys/", control_routes::show_key},
    {"PATCH", "/v1/keys/", control_routes::change_key, with_accounts},
    {"DELETE", "/v1/keys/", control_routes::remove_key, with_accounts},
    {"GET", "/v1/tenants", control_routes::list_tenants},
    {"PUT", "/v1/tenants/", control_routes::set_tenant, with_accounts},
    {"DELETE", "/v1/tenants/", control_routes::remove_tenant, with_accounts},
    {"GET", "/v1/backup", nullptr, with_bulk, control_routes::back_up, "application/octet-stream"},
    {"POST", "/v1/restore", nullptr, with_bulk, control_routes::restore},
    {"POST", "/v1/fleet/join", control_routes::join_fleet, with_bulk},
    {"GET", "/v1/bans", control_routes::list_bans},
    {"POST", "/v1/bans", control_routes::add_bans},
    {"DELETE", "/v1/bans/", control_routes::remove_ban},
    {"GET", "/v1/usage/", control_routes::show_usage},
    {"DELETE", "/v1/usage/", control_routes::reset_usage},
    {"GET", "/v1/anomalies", control_routes::list_anomalies},
});

const ControlRoute& find_control_route(std::string_view method, std::string_view path) {
  std::vector<std::string_view> methods;
  std::string_view route_path;  // without the target, which may be a secret
  for (const ControlRoute& route : kControlRoutes) {
    if (!route.covers(path)) continue;
    if (route.method == method) return route;
    methods.push_back(route.method);
    route_path = route.path;
  }
  if (methods.empty())
    throw ControlError::not_found("there is no route " + quote_unless_secret(path));
  throw ControlError(405, "method_not_allowed",
                     fmt::format("{} takes {}", quote(route_path), fmt::join(methods, ", ")));
}

json::value parse_control_body(std::string_view body) {
  if (body.empty()) return json::object();
  json::error_code error;
  json::value value = json::parse(body, error);
  if (error) throw ControlError::invalid("the body is not JSON in UTF-8: " + error.message());
  return value;
}

std::pair<const ControlRoute*, ControlCall> read_control_call(const HttpRequest& request) {
  const std::string target = fmt::format("{}?{}", request.path, request.query);
  const auto url = boost::urls::parse_origin_form(target);
  if (!url) throw ControlError::invalid("the path or query is not percent-encoded properly");
  const std::string path = url->path();
  const ControlRoute& route = find_control_route(request.method, path);

  ControlCall call{.target = path.substr(route.path.size())};
  if (route.handle != nullptr) call.body = parse_control_body(request.body);
  for (const auto& parameter : url->params()) {
    if (!parameter.key.empty()) call.query[parameter.key] = parameter.value;
  }
  return {&route, std::move(call)};
}

// Call it while handling an exception.
ControlError as_control_error() {
  try {
    throw;
  } catch (const ControlError& error) {
    return error;
  } catch (const RequestError& error) {
    return ControlError::invalid(error.what());
  } catch (const InputError& error) {
    return {422, "invalid_configuration", error.what()};
  } catch (const KeyConflict& error) {
    return {409, "conflict", error.what()};
  } catch (const StoreUnavailable& error) {
    return {503, "store_unavailable", error.what()};
  } catch (const std::exception& error) {
    return {500, "failed", error.what()};
  }
}

// Call it while handling an exception.
void answer_with_problem(HttpResponse& response) {
  const ControlError error = as_control_error();
  json::object problem{{"status", error.status}, {"error", error.code}, {"detail", error.what()}};
  if (error.index) problem["index"] = *error.index;
  response.status = error.status;
  response.body = json::serialize(problem);
  response.content_type = "application/problem+json";
}

void answer_control_call(Control& control, const ControlRoute& route, const ControlCall& call,
                         std::string body, HttpResponse& response) {
  try {
    response.body = route.handle != nullptr ? json::serialize(route.handle(control, call))
                                            : route.handle_bytes(control, call, body);
    response.content_type = route.content_type;
  } catch (const std::exception&) {
    answer_with_problem(response);
  }
}

}  // namespace

void serve_control(Control& control, HttpExchange& exchange) {
  try {
    auto [route, call] = read_control_call(exchange.request);
    if (route->loop != nullptr) {
      // The connection leaves its response alone until the exchange is finished.
      route->loop(control).post([&control, &exchange, route = route, call = std::move(call),
                                 body = exchange.take_body()]() mutable {
        const std::shared_lock lock(control.tiers_mutex);
        answer_control_call(control, *route, call, std::move(body), exchange.response);
        control.loop.post([&exchange] { exchange.finish(); });
      });
      return;
    }
    answer_control_call(control, *route, call, {}, exchange.response);
  } catch (const std::exception&) {
    answer_with_problem(exchange.response);
  }
  exchange.finish();
}

}  // namespace headgate
