#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "identity/caller.hpp"
#include "limiter/custom_limits.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// A list of limits in the policy: a tier's, a route's or api.limits.
struct LimitList {
  const std::vector<Limit>* limits;
  std::string_view total_prefix;  // with `name`, the subject of a limit per total
  std::string_view name;
  bool of_route = false;

  static LimitList of(const Tier& tier) { return {&tier.limits, "total:tier:", tier.name}; }
  static LimitList of(const Route& route) {
    return {&route.limits, "total:route:", route.name, true};
  }
  static LimitList of(const ApiPolicy& api) { return {&api.limits, "total:", "api"}; }
};

bool applies_to_tier(const Limit& limit, const Tier& tier);

// A request to the store in the making. It keeps its memory from one request to the next.
struct ChargeList {
  ChargeRequest request;
  std::vector<std::string_view> routes;   // of each charge; empty for the tier's and api.limits
  CustomLimits* custom_limits = nullptr;  // of the policy that the limits come from

  // Between these two, the request may hold leftovers at its end.
  void start();
  void finish() { request.charges.resize(routes.size()); }

  void add(const Limit& limit, const LimitList& list, const Caller& caller, std::int64_t amount);
  // Of the charges that several callers put on one counter, keeps that of the strictest limit.
  void merge_shared_counters();
};

// Fills in all that follows from the store's answer.
void build_decision(const ChargeList& charged, const ChargeResult& result, const Caller& caller,
                    Decision& decision);

// Among the limits that no route added, if `of_any_request`.
const LimitStatus* with_least_left(const std::vector<LimitStatus>& limits,
                                   bool of_any_request = false);

}  // namespace headgate
