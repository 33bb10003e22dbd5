#include "limiter/request_charges.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace headgate {
namespace {

// Nothing if the limit does not apply to this kind of request.
std::optional<std::int64_t> amount_for(const Limit& limit, std::int64_t cost,
                                       const CheckRequest& request) {
  if (limit.algorithm == Algorithm::kConcurrency)
    return request.will_settle && !request.reported ? std::optional(1) : std::nullopt;
  // A report adds to a request that has been charged already, so only what it names counts.
  if (limit.unit.empty()) return request.reported ? request.cost : cost;
  const auto given = std::ranges::find(request.units, limit.unit, &UnitAmount::unit);
  if (given != request.units.end()) return given->amount;
  return request.reported ? std::nullopt : std::optional(0);
}

void list_charges_of(const Caller& caller, const CheckRequest& request, const RouteMatch& match,
                     const Policy& policy, ChargeList& list) {
  const auto add_all = [&](const LimitList& owner, std::int64_t own_cost) {
    for (const Limit& limit : *owner.limits) {
      const auto amount = amount_for(limit, request.cost.value_or(own_cost), request);
      if (amount && applies_to_tier(limit, *caller.tier)) list.add(limit, owner, caller, *amount);
    }
  };
  // What one route waives or makes cheaper holds only if every reading of the request agrees.
  bool meets_tier = match.unrouted;
  for (const Route* route : match.routes) meets_tier |= route->tier_limits;
  const std::int64_t highest_cost = usual_cost(match);
  if (meets_tier) add_all(LimitList::of(*caller.tier), highest_cost);
  add_all(LimitList::of(policy.api), highest_cost);
  for (const Route* route : match.routes) add_all(LimitList::of(*route), route->cost.value_or(1));
}

}  // namespace

std::string idempotency_key_of(const CheckRequest& request, std::span<const Caller> callers) {
  std::string text = fmt::format("{} {:d}{:d}{:d}", request.cost.value_or(-1), request.will_settle,
                                 request.reported, request.preflight.value_or(true));
  const auto add = [&text](char tag, std::string_view part) {
    fmt::format_to(std::back_inserter(text), " {}{}:{}", tag, part.size(), part);
  };
  for (const std::string_view part :
       {request.request_id, request.method, request.host, request.path, request.action})
    add('r', part);
  for (const std::string_view method : request.method_overrides) add('m', method);
  for (const Caller& caller : callers) {
    for (const std::string* part : {&caller.key, &caller.user, &caller.tenant, &caller.ip,
                                    &caller.target, &caller.tier->name})
      add('c', *part);
  }
  for (const auto& [unit, amount] : request.units) add('u', fmt::format("{}={}", unit, amount));
  return short_digest(text);
}

std::int64_t usual_cost(const RouteMatch& match) {
  std::int64_t highest = match.unrouted ? 1 : 0;
  for (const Route* route : match.routes) highest = std::max(highest, route->cost.value_or(1));
  return highest;
}

void list_request_charges(const CheckRequest& request, std::span<const Caller> callers,
                          const RouteMatch& match, const Policy& policy, ChargeList& list) {
  if (match.free) return;
  if (!match.preflight) {
    for (const Caller& caller : callers) list_charges_of(caller, request, match, policy, list);
    if (callers.size() > 1) list.merge_shared_counters();
  } else if (policy.api.preflights && !request.reported) {
    list.add(*policy.api.preflights, LimitList::of(policy.api), callers.front(), 1);
  }
  list.request.reported = request.reported;
  list.request.max_delay = request.max_delay;
  if (!request.request_id.empty())
    list.request.idempotency_key = idempotency_key_of(request, callers);
}

}  // namespace headgate
