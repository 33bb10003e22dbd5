#include "limiter/custom_limits.hpp"

#include <algorithm>

#include "net/address.hpp"

namespace headgate {
namespace {

// A bucket's burst keeps its ratio to the count.
std::int64_t burst_for_count(const Limit& limit, std::int64_t count) {
  if (limit.burst == limit.count || limit.count == 0 || count == 0) return count;
  const Uint128 burst = Uint128(limit.burst) * Uint128(count) / Uint128(limit.count);
  return static_cast<std::int64_t>(std::clamp<Uint128>(burst, 1, kMaxAmount));
}

}  // namespace

std::vector<const Limit*> limits_of_policy(const Policy& policy) {
  std::vector<const Limit*> all;
  const auto add = [&all](const std::vector<Limit>& limits) {
    for (const Limit& limit : limits) all.push_back(&limit);
  };
  for (const auto& [name, tier] : policy.tiers) add(tier.limits);
  add(policy.api.limits);
  for (const Route& route : policy.routes) add(route.limits);
  return all;
}

Period period_under(const LimitOverride& custom, const Limit& limit, Period period) {
  if (limit.algorithm == Algorithm::kConcurrency) return period;
  period.length = custom.period.length;
  period.calendar_month =
      custom.period.calendar_month && limit.algorithm == Algorithm::kFixedWindow;
  return period;
}

// All who share a counter must agree on its windows, or each would end the others'. So only the
// owner of a counter changes its period or calendar.
const Limit& CustomLimits::customized(const Limit& limit, const CallerTerms& terms,
                                      std::string_view subject) {
  const bool key_owns = subject.starts_with("key:");
  const bool tenant_owns = key_owns || subject.starts_with("tenant");
  std::int64_t count = limit.count;
  Period period = limit.period;
  const auto apply = [&](const LimitOverride* custom, bool owns) {
    if (custom == nullptr || !is_of_same_kind(*custom, limit)) return;
    const Period wanted = period_under(*custom, limit, period);
    if (!owns && wanted != period) return;
    count = custom->count;
    period = wanted;
  };
  apply(terms.tenant.override_of(limit.name), tenant_owns);
  apply(terms.key.override_of(limit.name), key_owns);
  if (tenant_owns && limit.algorithm == Algorithm::kFixedWindow &&
      period.length >= std::chrono::days(1)) {
    if (terms.tenant.zone != nullptr) period.calendar.zone = terms.tenant.zone;
    if (terms.tenant.cycle_start && period.calendar_month)
      period.calendar.first_day =
          static_cast<std::uint8_t>(unsigned{terms.tenant.cycle_start->day()});
  }
  if (count == limit.count && period == limit.period) return limit;

  const auto [entry, is_new] =
      limits_.try_emplace({&limit, count, period.length, period.calendar_month,
                           period.calendar.zone, period.calendar.first_day},
                          limit);
  if (is_new) {
    entry->second.count = count;
    entry->second.burst = burst_for_count(limit, count);
    entry->second.period = period;
  }
  return entry->second;
}

}  // namespace headgate
