#include "limiter/request_checks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace headgate {
namespace {

void check_amount(const char* member, std::int64_t amount) {
  if (amount < 0 || amount > kMaxAmount) {
    throw RequestError(member,
                       fmt::format("{} must be a whole number from 0 to {}", member, kMaxAmount));
  }
}

void check_amounts(std::optional<std::int64_t> cost, const std::vector<UnitAmount>& units) {
  if (cost) check_amount("cost", *cost);
  if (units.size() > kMaxUnits)
    throw RequestError("units", fmt::format("units has more than {} members", kMaxUnits));
  for (const auto& [unit, amount] : units) {
    check_id_length("units", unit);
    check_amount("units", amount);
    if (std::ranges::count(units, unit, &UnitAmount::unit) > 1)
      throw RequestError("units", fmt::format("units names {} twice", quote(unit)));
  }
}

}  // namespace

void check_id_length(const char* member, std::string_view text) {
  if (text.size() > kMaxIdBytes)
    throw RequestError(member, fmt::format("{} is longer than {} bytes", member, kMaxIdBytes));
}

void check_bounds(const CheckRequest& request) {
  check_id_length("key_id", request.key_id);
  check_id_length("user", request.user);
  check_id_length("tenant", request.tenant);
  check_id_length("tier", request.tier);
  check_id_length("action", request.action);
  check_id_length("ip", request.ip);
  check_amounts(request.cost, request.units);
}

void check_bounds(const SettleRequest& request) {
  if (request.ticket.empty())
    throw RequestError("ticket", "ticket is missing; /v1/check gives one with each allowance");
  if (request.status && (*request.status < 100 || *request.status > 599))
    throw RequestError("status", "status must be an HTTP status from 100 to 599");
  check_amounts(request.cost, request.units);
}

}  // namespace headgate
