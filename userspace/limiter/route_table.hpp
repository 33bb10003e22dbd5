#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/policy.hpp"
#include "limiter/path.hpp"
#include "model/decision.hpp"

namespace headgate {

// What a request meets under all readings of its host, path and method.
struct RouteMatch {
  // In the order of the configuration. An exempt one is listed only if the request is free.
  std::vector<const Route*> routes;
  bool unrouted = false;   // some reading matches no route
  bool free = false;       // every reading is exempt
  bool preflight = false;  // it draws on api.preflights, and on nothing else
};

// Finds a request's routes. One thread at a time; the routes must outlive it.
class RouteTable {
 public:
  explicit RouteTable(const std::vector<Route>& routes);

  // The result lasts until the next call.
  const RouteMatch& match(const CheckRequest& request);

 private:
  struct Entry {
    const Route* route;
    PathPattern pattern;
  };
  // A null path or method stands for any.
  struct Query {
    const PathReadings::Reading* path = nullptr;
    const std::string_view* method = nullptr;
    bool method_must_be_named = false;
  };

  bool read_methods(const CheckRequest& request);
  void match_all_readings(const CheckRequest& request, bool method_must_be_named);
  void match_reading(const CheckRequest& request, const Query& query);

  std::vector<Entry> entries_;
  bool reads_paths_ = false;
  bool reads_hosts_ = false;
  // Of the request in hand.
  std::optional<std::string_view> host_;  // absent: it could be any
  PathReadings paths_;
  bool knows_paths_ = false;
  std::vector<std::string_view> methods_;
  std::string decoded_query_;
  bool knows_methods_ = false;
  RouteMatch match_;
};

}  // namespace headgate
