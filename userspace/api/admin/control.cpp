#include "api/admin/control.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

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
  return control.backend.status();
}

json::value show_stats(Control& control, const ControlCall& /*call*/) {
  return control.backend.stats();
}

json::value show_top(Control& control, const ControlCall& /*call*/) {
  return control.backend.top();
}

json::value list_floods(Control& control, const ControlCall& /*call*/) {
  return control.backend.floods();
}

json::value reload_policy(Control& control, const ControlCall& /*call*/) {
  const Warnings warnings = control.backend.reload();
  return json::object{{"warnings", json::array(warnings.begin(), warnings.end())}};
}

json::value detach_edge(Control& control, const ControlCall& /*call*/) {
  const auto interfaces = control.backend.detach();
  return json::object{{"detached", json::array(interfaces.begin(), interfaces.end())}};
}

struct ControlRoute {
  std::string_view method;
  std::string_view path;  // a final slash is followed by the target
  ControlQueue queue{};
  json::value (*handle)(Control&, const ControlCall&) = nullptr;
  // In place of `handle`, for a body or an answer that is too large to hold as a JSON value.
  std::string (*handle_bytes)(Control&, const ControlCall&, std::string& body) = nullptr;
  std::string_view content_type = "application/json";

  [[nodiscard]] bool covers(std::string_view requested) const {
    if (!path.ends_with('/')) return requested == path;
    return requested.starts_with(path) && requested.size() > path.size();
  }
};

constexpr auto kControlRoutes = std::to_array<ControlRoute>({
    {"GET", "/v1/status", ControlQueue::kStatus, show_status},
    {"GET", "/v1/stats", ControlQueue::kStatus, show_stats},
    {"GET", "/v1/top", ControlQueue::kStatus, show_top},
    {"GET", "/v1/floods", ControlQueue::kStatus, list_floods},
    {"POST", "/v1/reload", ControlQueue::kReload, reload_policy},
    {"POST", "/v1/detach", ControlQueue::kReload, detach_edge},
    {"GET", "/v1/keys", ControlQueue::kLookups, control_routes::list_keys},
    {"POST", "/v1/keys", ControlQueue::kAccounts, control_routes::add_key},
    {"PATCH", "/v1/keys", ControlQueue::kBulk, nullptr, control_routes::import_keys},
    {"GET", "/v1/keys/", ControlQueue::kLookups, control_routes::show_key},
    {"PATCH", "/v1/keys/", ControlQueue::kAccounts, control_routes::change_key},
    {"POST", "/v1/keys/", ControlQueue::kAccounts, control_routes::act_on_key},
    {"DELETE", "/v1/keys/", ControlQueue::kAccounts, control_routes::remove_key},
    {"GET", "/v1/tenants", ControlQueue::kLookups, control_routes::list_tenants},
    {"GET", "/v1/tenants/", ControlQueue::kLookups, control_routes::show_tenant},
    {"POST", "/v1/tenants/", ControlQueue::kAccounts, control_routes::act_on_tenant},
    {"PUT", "/v1/tenants/", ControlQueue::kAccounts, control_routes::set_tenant},
    {"DELETE", "/v1/tenants/", ControlQueue::kAccounts, control_routes::remove_tenant},
    {"GET", "/v1/backup", ControlQueue::kBulk, nullptr, control_routes::back_up,
     "application/octet-stream"},
    {"POST", "/v1/restore", ControlQueue::kBulk, nullptr, control_routes::restore},
    {"POST", "/v1/fleet/join", ControlQueue::kBulk, control_routes::join_fleet},
    {"GET", "/v1/bans", ControlQueue::kLookups, control_routes::list_bans},
    {"POST", "/v1/bans", ControlQueue::kBans, control_routes::add_bans},
    {"DELETE", "/v1/bans/", ControlQueue::kBans, control_routes::remove_ban},
    {"GET", "/v1/usage/", ControlQueue::kLookups, control_routes::show_usage},
    {"DELETE", "/v1/usage/", ControlQueue::kLookups, control_routes::reset_usage},
    {"GET", "/v1/anomalies", ControlQueue::kLookups, control_routes::list_anomalies},
    {"GET", "/v1/history/", ControlQueue::kHistory, control_routes::show_history},
    {"GET", "/v1/export", ControlQueue::kHistory, nullptr, control_routes::export_json},
    {"GET", "/v1/export.csv", ControlQueue::kHistory, nullptr, control_routes::export_csv,
     "text/csv; charset=utf-8"},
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
    throw HttpError::not_found("there is no route " + quote_path_unless_secret(path));
  throw HttpError(405, "method_not_allowed",
                  fmt::format("{} takes {}", quote(route_path), fmt::join(methods, ", ")));
}

json::value parse_control_body(std::string_view body) {
  if (body.empty()) return json::object();
  json::error_code error;
  json::value value = json::parse(body, error);
  if (error) throw HttpError::invalid("the body is not JSON in UTF-8: " + error.message());
  return value;
}

std::pair<const ControlRoute*, ControlCall> read_control_call(const HttpRequest& request) {
  const std::string target = fmt::format("{}?{}", request.path, request.query);
  const auto url = boost::urls::parse_origin_form(target);
  if (!url) throw HttpError::invalid("the path or query is not percent-encoded properly");
  const std::string path = url->path();
  const ControlRoute& route = find_control_route(request.method, path);

  ControlCall call{.target = path.substr(route.path.size())};
  for (const auto& parameter : url->params()) {
    if (!parameter.key.empty()) call.query[parameter.key] = parameter.value;
  }
  return {&route, std::move(call)};
}

// Call it while handling an exception.
HttpError as_control_error() {
  try {
    throw;
  } catch (const HttpError& error) {
    return error;
  } catch (const RequestError& error) {
    return HttpError::invalid(error.what());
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
  const HttpError error = as_control_error();
  response.fields = error.fields;
  response.set_problem(error.status, error.code, error.what(), {}, error.index);
}

// The connection leaves its exchange alone until that is finished.
void run_control_route(Control& control, const ControlRoute& route, ControlCall call,
                       HttpExchange& exchange) {
  try {
    std::string body = exchange.take_body();
    if (route.handle != nullptr) {
      call.body = parse_control_body(body);
      exchange.response.body = json::serialize(route.handle(control, call));
    } else {
      exchange.response.body = route.handle_bytes(control, call, body);
    }
    exchange.response.content_type = route.content_type;
    if (route.method != "GET" && !call.is_logged)
      call.log_change(fmt::format("changed route=\"{} {}\"", route.method, route.path));
  } catch (const std::exception&) {
    answer_with_problem(exchange.response);
  }
}

}  // namespace

void check_control_head(const HttpRequest& head) { read_control_call(head); }

void ControlCall::log_change(std::string_view change) const {
  spdlog::info("{} by={}", change, by.name);
  is_logged = true;
}

void serve_control(Control& control, EventLoop& loop, HttpExchange& exchange,
                   const std::function<Operator()>& authorize) {
  try {
    Operator by = authorize();
    auto found = read_control_call(exchange.request);
    found.second.by = std::move(by);
    control.backend.post(found.first->queue, [&control, &loop, &exchange, found] {
      run_control_route(control, *found.first, found.second, exchange);
      loop.post([&exchange] { exchange.finish(); });
    });
  } catch (const HttpError&) {
    answer_with_problem(exchange.response);
    exchange.finish();
  }
}

}  // namespace headgate
