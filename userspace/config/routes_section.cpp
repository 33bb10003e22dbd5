#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "config/host_pattern.hpp"
#include "config/path_pattern.hpp"
#include "config/precedence.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxRoutes = 1024;

constexpr auto kUsualMethods = std::to_array<std::string_view>(
    {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY"});

std::string read_method(const Value& value, const Context& context) {
  std::string method(value.text());
  for (char& c : method) {
    if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
  }
  if (method.empty() || method.size() > 32 ||
      method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != std::string::npos) {
    value.fail(fmt::format("{} is not an HTTP method", value.quoted()),
               "write a list, such as [GET, POST], or leave methods out to match any");
  }
  if (std::ranges::count(kUsualMethods, method) == 0)
    context.warn(value.where(), fmt::format("{} is not a usual HTTP method", value.quoted()));
  return method;
}

Route read_route(const Value& value, const Context& context, LimitReader& limits) {
  const Mapping keys(
      value, "a route",
      {"name", "methods", "hosts", "path", "action", "exempt", "tier_limits", "cost", "limits"});
  Route route;
  route.name = keys.require("name", "its counters and metrics go by its name").name();
  if (const auto methods = keys.condition("methods")) {
    for (const Value& item : methods->items(32))
      route.methods.push_back(read_method(item, context));
  }
  if (const auto hosts = keys.condition("hosts")) {
    for (const Value& item : hosts->items(256)) route.hosts.push_back(read_host_pattern(item));
  }
  if (const auto path = keys.condition("path")) route.path = read_path_pattern(*path, context);
  if (const auto action = keys.condition("action")) {
    route.action = action->text();
    if (route.action.empty() || route.action.size() > 128)
      action->fail("an action has from 1 to 128 bytes");
  }
  if (const auto exempt = keys.find("exempt")) route.exempt = exempt->boolean();
  if (route.exempt) keys.forbid({"limits", "cost"}, "does not apply to an exempt route");
  if (const auto tier_limits = keys.find("tier_limits")) route.tier_limits = tier_limits->boolean();
  if (const auto cost = keys.find("cost")) route.cost = cost->count(0, kMaxAmount);
  if (const auto list = keys.find("limits"))
    route.limits = limits.read(*list, {Scope::Kind::kRoute, route.name, route.tier_limits});
  return route;
}

}  // namespace

std::vector<Route> read_routes(const Value& list, const Context& context, LimitReader& limits) {
  const std::vector<Value> items = list.items(kMaxRoutes);
  std::vector<Route> routes;
  for (const Value& item : items) {
    Route route = read_route(item, context, limits);
    if (std::ranges::count(routes, route.name, &Route::name) != 0)
      item.fail(fmt::format("two routes are named {}", quote(route.name)), "rename one of them");
    routes.push_back(std::move(route));
  }
  warn_of_hiding(routes, items, context);
  return routes;
}

}  // namespace headgate::config
