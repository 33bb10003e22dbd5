#include "limiter/charge_list.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace headgate {
namespace {

Micros slow_down_delay(const Limit& limit, const ChargeStatus& status, const Tier& tier) {
  const bool is_tiers_own =
      std::ranges::count(tier.limits, limit.counter_id, &Limit::counter_id) != 0;
  if (!is_tiers_own || limit.algorithm == Algorithm::kConcurrency || limit.burst == 0) return {};
  const auto [above_share, longest] = *tier.slow_down;
  const double used_share =
      static_cast<double>(limit.burst - status.remaining) / static_cast<double>(limit.burst);
  if (used_share <= above_share) return {};
  return std::chrono::round<Micros>(longest * ((used_share - above_share) / (1 - above_share)));
}

}  // namespace

bool applies_to_tier(const Limit& limit, const Tier& tier) {
  return limit.tiers.empty() || std::ranges::find(limit.tiers, tier.name) != limit.tiers.end();
}

void ChargeList::start() {
  routes.clear();
  request.idempotency_key.clear();
  request.dry_run = request.reported = false;
  request.max_delay.reset();
}

void ChargeList::add(const Limit& limit, const LimitList& list, const Caller& caller,
                     std::int64_t amount) {
  if (request.charges.size() == routes.size()) request.charges.emplace_back();
  Charge& charge = request.charges[routes.size()];
  routes.push_back(list.of_route ? list.name : std::string_view());
  charge.amount = amount;
  charge.former_subject.clear();
  if (limit.per == Per::kTotal) {
    charge.subject.assign(list.total_prefix).append(list.name);
  } else {
    const std::string& own = caller.own_subject(limit.per);
    const std::string& subject = own.empty() ? caller.subject() : own;
    charge.subject = subject;
    if (&subject == &caller.user) charge.former_subject = caller.former_user;
  }
  charge.limit = &custom_limits->of(limit, caller.terms, charge.subject);
}

void ChargeList::merge_shared_counters() {
  const auto strictness = [](const Limit& limit) {
    return std::tuple(!limit.shadow, -limit.burst, -limit.count);
  };
  std::vector<Charge>& charges = request.charges;
  std::map<std::pair<std::uint64_t, std::string>, std::size_t> places;
  for (std::size_t index = 0; index < routes.size(); ++index) {
    const auto [entry, is_new] = places.try_emplace(
        {charges[index].limit->counter_id, charges[index].subject}, places.size());
    const std::size_t place = entry->second;
    if (place == index ||
        (!is_new && strictness(*charges[index].limit) <= strictness(*charges[place].limit)))
      continue;
    std::swap(charges[place], charges[index]);
    routes[place] = routes[index];
  }
  routes.resize(places.size());
}

const LimitStatus* with_least_left(const std::vector<LimitStatus>& limits, bool of_any_request) {
  const LimitStatus* least = nullptr;
  for (const LimitStatus& status : limits) {
    if (of_any_request && !status.route.empty()) continue;
    if (least == nullptr || status.remaining < least->remaining ||
        (status.remaining == least->remaining && status.reset_after > least->reset_after))
      least = &status;
  }
  return least;
}

void build_decision(const ChargeList& charged, const ChargeResult& result, const Caller& caller,
                    Decision& decision) {
  const ChargeRequest& request = charged.request;
  decision.at = result.at;
  decision.degraded = result.degraded;
  if (result.unavailable) {
    decision.result = Result::kUnavailable;
    decision.retry_after = std::chrono::seconds(1);
    return;
  }
  // The most restrictive limit points into it.
  decision.limits.reserve(request.charges.size());
  Micros longest_wait = Micros::min();
  for (std::size_t index = 0; index < request.charges.size(); ++index) {
    const ChargeStatus& status = result.statuses[index];
    const Limit& limit = *request.charges[index].limit;
    if (limit.shadow) continue;
    const bool waived = result.degraded && limit.on_failure == OnFailure::kAllow;
    const bool violated = !result.admitted && !status.fits && !waived;
    decision.limits.push_back({&limit, charged.routes[index], status.remaining, status.reset_after,
                               violated, status.overdraft});
    const Micros wait = status.satisfiable ? status.retry_after : Micros::max();
    if (violated && wait > longest_wait) {
      longest_wait = wait;
      decision.most_restrictive = &decision.limits.back();
    }
    if (!result.admitted || result.repeated || waived) continue;
    decision.delay = std::max(decision.delay, status.delay);
    if (caller.tier->slow_down)
      decision.delay = std::max(decision.delay, slow_down_delay(limit, status, *caller.tier));
  }
  if (result.admitted) {
    // Only slow_down can have asked for more, since a leaky bucket would have refused.
    decision.delay = std::min(decision.delay, request.max_delay.value_or(Micros::max()));
    decision.most_restrictive = with_least_left(decision.limits);
    return;
  }
  decision.result = Result::kRefused;
  if (longest_wait != Micros::max()) decision.retry_after = std::max(longest_wait, Micros(1));
}

}  // namespace headgate
