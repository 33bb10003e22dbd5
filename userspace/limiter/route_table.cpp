#include "limiter/route_table.hpp"

#include <algorithm>

#include "base/percent_encoding.hpp"
#include "base/text.hpp"
#include "config/host_pattern.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxMethodReadings = 4;

bool names_host(const Route& route, std::string_view name) {
  return std::ranges::any_of(
      route.hosts, [name](const std::string& pattern) { return host_matches(pattern, name); });
}

bool names_method(const Route& route, std::string_view method) {
  return std::ranges::any_of(route.methods, [method](const std::string& named) {
    return equal_ignoring_case(named, method) ||
           (named == "GET" && equal_ignoring_case(method, "HEAD"));
  });
}

}  // namespace

RouteTable::RouteTable(const std::vector<Route>& routes) {
  for (const Route& route : routes) {
    entries_.push_back({&route, PathPattern(route.path)});
    reads_paths_ |= !route.path.empty();
    reads_hosts_ |= !route.hosts.empty();
  }
}

// Frameworks take another method from an override header, or from _method in the query.
bool RouteTable::read_methods(const CheckRequest& request) {
  methods_.assign(1, request.method);
  const auto add = [this](std::string_view method) {
    const auto same = [method](std::string_view held) { return equal_ignoring_case(held, method); };
    if (!method.empty() && methods_.size() <= kMaxMethodReadings &&
        std::ranges::none_of(methods_, same))
      methods_.push_back(method);
  };
  for (std::string_view list : request.method_overrides) {
    while (!list.empty()) add(take_item(list, ","));
  }
  std::string_view query =
      request.path.substr(std::min(request.path.find('?'), request.path.size()));
  if (query.find('%') != std::string_view::npos) query = decoded_query_ = percent_decoded(query);
  // A browser's preflight repeats the query of the request to come, and no framework overrides it.
  if (query.find("_method") == std::string_view::npos ||
      equal_ignoring_case(request.method, "OPTIONS"))
    query = {};
  while (!query.empty()) {
    std::string_view parameter = take_item(query, "?&;#");
    const std::string_view name = take_item(parameter, "=");
    if (name == "_method" || name.starts_with("_method[")) add(parameter);
  }
  return methods_.size() <= kMaxMethodReadings;
}

// Routers differ in how forgiving they are, so each route that one of them may pick is met, up to
// the first that all of them would.
void RouteTable::match_reading(const CheckRequest& request, const Query& query) {
  for (const Entry& entry : entries_) {
    const Route& route = *entry.route;
    if (!route.action.empty() && route.action != request.action) continue;
    bool certain = true;
    if (query.method_must_be_named || !route.methods.empty()) {
      certain = query.method != nullptr;
      if (certain && !names_method(route, *query.method)) continue;
    }
    if (!route.hosts.empty()) {
      if (request.host.empty() || (host_ && !names_host(route, *host_))) continue;
      certain = certain && host_.has_value();
    }
    if (!route.path.empty()) {
      if (request.path.empty() || (query.path != nullptr && !entry.pattern.may_match(*query.path)))
        continue;
      certain = certain && query.path != nullptr && entry.pattern.must_match(*query.path);
    }
    // The routes are one array, so their addresses are in the configuration's order.
    const auto place = std::ranges::lower_bound(match_.routes, &route);
    if (place == match_.routes.end() || *place != &route) match_.routes.insert(place, &route);
    if (certain) return;
  }
  match_.unrouted = true;
}

void RouteTable::match_all_readings(const CheckRequest& request, bool method_must_be_named) {
  match_.routes.clear();
  match_.unrouted = false;
  const auto match_paths = [&](const std::string_view* method) {
    if (!knows_paths_) return match_reading(request, {nullptr, method, method_must_be_named});
    for (const PathReadings::Reading& path : paths_.all())
      match_reading(request, {&path, method, method_must_be_named});
  };
  if (knows_methods_) {
    for (const std::string_view& method : methods_) match_paths(&method);
  } else {
    match_paths(nullptr);
  }
  match_.free = !match_.unrouted && std::ranges::all_of(match_.routes, &Route::exempt);
  if (!match_.free) std::erase_if(match_.routes, [](const Route* route) { return route->exempt; });
}

const RouteMatch& RouteTable::match(const CheckRequest& request) {
  knows_paths_ = reads_paths_ && !request.path.empty() && paths_.read(request.path);
  if (reads_hosts_) host_ = host_name(request.host);
  knows_methods_ = read_methods(request);
  match_.preflight = false;
  const bool may_be_preflight = request.preflight.value_or(true) && methods_.size() == 1 &&
                                equal_ignoring_case(request.method, "OPTIONS");
  if (may_be_preflight) {
    match_all_readings(request, /*method_must_be_named=*/true);
    if (!match_.routes.empty()) return match_;
  }
  match_all_readings(request, /*method_must_be_named=*/false);
  if (may_be_preflight && !match_.free) {
    match_.routes.clear();
    match_.preflight = true;
  }
  return match_;
}

}  // namespace headgate
