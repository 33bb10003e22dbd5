#pragma once

#include <span>

#include "limiter/charge_list.hpp"
#include "limiter/route_table.hpp"

namespace headgate {

// Lists what the request costs each of its callers: one, unless it offers several known keys.
void list_request_charges(const CheckRequest& request, std::span<const Caller> callers,
                          const RouteMatch& match, const Policy& policy, ChargeList& list);

}  // namespace headgate
