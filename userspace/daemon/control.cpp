#include "daemon/control.hpp"

#include <fmt/format.h>

#include <array>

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

struct ControlRoute {
  std::string_view method;
  std::string_view path;  // a final slash is followed by the target
  json::value (*handle)(Control&, const ControlCall&);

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
    {"POST", "/v1/keys", control_routes::add_key},
    {"PATCH", "/v1/keys", control_routes::import_keys},
    {"GET", "/v1/keys/", control_routes::show_key},
    {"PATCH", "/v1/keys/", control_routes::change_key},
    {"DELETE", "/v1/keys/", control_routes::remove_key},
    {"GET", "/v1/tenants", control_routes::list_tenants},
    {"PUT", "/v1/tenants/", control_routes::set_tenant},
    {"DELETE", "/v1/tenants/", control_routes::remove_tenant},
    {"GET", "/v1/bans", control_routes::list_bans},
    {"POST", "/v1/bans", control_routes::add_bans},
    {"DELETE", "/v1/bans/", control_routes::remove_ban},
    {"GET", "/v1/usage/", control_routes::show_usage},
    {"DELETE", "/v1/usage/", control_routes::reset_usage},
    {"GET", "/v1/anomalies", control_routes::list_anomalies},
});

const ControlRoute& find_control_route(std::string_view method, std::string_view path) {
  std::vector<std::string_view> methods;
  for (const ControlRoute& route : kControlRoutes) {
    if (!route.covers(path)) continue;
    if (route.method == method) return route;
    methods.push_back(route.method);
  }
  if (methods.empty()) throw ControlError::not_found("there is no route " + quote(path));
  throw ControlError(405, "method_not_allowed",
                     fmt::format("{} takes {}", quote(path), fmt::join(methods, ", ")));
}

json::value parse_control_body(std::string_view body) {
  if (body.empty()) return json::object();
  json::error_code error;
  json::value value = json::parse(body, error);
  if (error) throw ControlError::invalid("the body is not JSON in UTF-8: " + error.message());
  return value;
}

json::value dispatch_control(Control& control, const HttpRequest& request) {
  const std::string target = fmt::format("{}?{}", request.path, request.query);
  const auto url = boost::urls::parse_origin_form(target);
  if (!url) throw ControlError::invalid("the path or query is not percent-encoded properly");
  const std::string path = url->path();
  const ControlRoute& route = find_control_route(request.method, path);

  ControlCall call{.target = path.substr(route.path.size()),
                   .body = parse_control_body(request.body)};
  for (const auto& parameter : url->params()) {
    if (!parameter.key.empty()) call.query[parameter.key] = parameter.value;
  }
  return route.handle(control, call);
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

}  // namespace

void serve_control(Control& control, HttpExchange& exchange) {
  HttpResponse& response = exchange.response;
  try {
    response.body = json::serialize(dispatch_control(control, exchange.request));
    response.content_type = "application/json";
  } catch (const std::exception&) {
    const ControlError error = as_control_error();
    json::object problem{{"status", error.status}, {"error", error.code}, {"detail", error.what()}};
    if (error.index) problem["index"] = *error.index;
    response.status = error.status;
    response.body = json::serialize(problem);
    response.content_type = "application/problem+json";
  }
  exchange.finish();
}

}  // namespace headgate
