#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "limiter/charge_list.hpp"
#include "limiter/route_table.hpp"

namespace headgate {

// Lists what the request costs each of its callers: one, unless it offers several known keys.
void list_request_charges(const CheckRequest& request, std::span<const Caller> callers,
                          const RouteMatch& match, const Policy& policy, ChargeList& list);

// Of a request that names none: the highest among its routes.
std::int64_t usual_cost(const RouteMatch& match);

// A request that differs in anything is no repeat.
std::string idempotency_key_of(const CheckRequest& request, std::span<const Caller> callers);

}  // namespace headgate
