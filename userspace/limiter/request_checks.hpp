#pragma once

#include <cstddef>

#include "model/decision.hpp"

namespace headgate {

// Of key_id, user, tenant, tier, action, ip and the name of a unit. What an end client writes
// (api_key, forwarded_for, method, path, target, request_id) has no limit but the request's size:
// a gateway that fails open would let through whoever could provoke an error.
inline constexpr std::size_t kMaxIdBytes = 1024;
inline constexpr std::size_t kMaxUnits = 32;

// These throw RequestError.
void check_bounds(const CheckRequest& request);
void check_bounds(const SettleRequest& request);
void check_id_length(const char* member, std::string_view text);

}  // namespace headgate
