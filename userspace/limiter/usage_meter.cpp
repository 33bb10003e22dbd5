#include "limiter/usage_meter.hpp"

#include <algorithm>

#include "limiter/request_charges.hpp"
#include "model/usage_event.hpp"

namespace headgate {
namespace {

// Charged nothing, so it has no counter. It only carries an idempotency key to the store.
const Limit kRepeatCheck{.name = "repeat-check",
                         .counter_id = 0x7265706561746564,  // "repeated"
                         .count = 1,
                         .burst = 1,
                         .period = {.length = std::chrono::seconds(1)},
                         .shadow = true,
                         .on_failure = OnFailure::kAllow};

void list_causes_of_refusal(const Decision& decision, std::vector<std::string_view>& causes) {
  causes.clear();
  switch (decision.result) {
    case Result::kAllowed:
      return;
    case Result::kBanned:
      return causes.push_back("banned");
    case Result::kUnavailable:
      return causes.push_back("store_unavailable");
    case Result::kForbidden:
      return causes.push_back(name_of(decision.denial));
    case Result::kRefused:
      for (const LimitStatus& status : decision.limits) {
        if (status.violated && std::ranges::count(causes, status.limit->name) == 0)
          causes.push_back(status.limit->name);
      }
  }
}

void book_to_owners(std::span<const std::string> owners, UsageEvent event,
                    std::span<DecisionListener* const> listeners) {
  for (const std::string& owner : owners) {
    event.owner = owner;
    for (DecisionListener* listener : listeners) listener->on_usage(event);
  }
}

}  // namespace

void UsageMeter::start(const CheckRequest& request, std::span<const Caller> callers,
                       const RouteMatch& match, const Policy& policy) {
  const bool counts = policy.history.enabled && !request.dry_run && !match.free && !match.preflight;
  std::size_t owners = 0;
  for (std::size_t index = 0; counts && index < callers.size(); ++index) {
    const Caller& caller = callers[index];
    // Each key that a request offers is charged, but their tenant only once.
    const bool has_owner =
        caller.tenant.empty()
            ? caller.is != Per::kIp
            : std::ranges::count(callers.first(index), caller.tenant, &Caller::tenant) == 0;
    if (!has_owner) continue;
    if (owners == use_.owners.size()) use_.owners.emplace_back();
    UsageOwner{caller.key, caller.user, caller.tenant, caller.tier->name}.pack(
        use_.owners[owners++]);
  }
  use_.owners.resize(owners);
  use_.units.clear();
  use_.cost = 0;
  if (owners == 0) return;
  reported_ = request.reported;
  use_.cost = request.cost.value_or(reported_ ? 0 : usual_cost(match));
  for (const auto& [unit, amount] : request.units) use_.units.emplace_back(unit, amount);
}

void UsageMeter::add_repeat_check(const CheckRequest& request, std::span<const Caller> callers,
                                  const Policy& policy, ChargeList& charges) const {
  if (use_.owners.empty() || request.request_id.empty() || !charges.routes.empty()) return;
  charges.add(kRepeatCheck, LimitList::of(policy.api), callers.front(), 0);
  charges.request.idempotency_key = idempotency_key_of(request, callers);
}

void UsageMeter::finish(const Decision& decision, std::span<DecisionListener* const> listeners) {
  UsageEvent event{.at = decision.at};
  // Use that is reported has happened, whatever the store says.
  if (reported_ || decision.result == Result::kAllowed) {
    units_.clear();
    for (const auto& [unit, amount] : use_.units) units_.push_back({unit, amount});
    event.allowed = !reported_;
    event.cost = use_.cost;
    event.units = units_;
  } else {
    list_causes_of_refusal(decision, refused_by_);
    event.refused_by = refused_by_;
  }
  book_to_owners(use_.owners, event, listeners);
}

void meter_settlement(const Ticket& ticket, const MeteredUse& settled, bool unchecked,
                      std::span<DecisionListener* const> listeners) {
  std::vector<UnitAmount> changes;
  for (const auto& [unit, amount] : settled.units) {
    const auto charged = std::ranges::find(ticket.use.units, unit, &MeteredUse::Unit::first);
    const std::int64_t change = amount - (charged == ticket.use.units.end() ? 0 : charged->second);
    if (change != 0) changes.push_back({unit, change});
  }
  const std::int64_t cost = settled.cost - ticket.use.cost;
  if (cost == 0 && changes.empty()) return;
  std::vector<std::string> owners = ticket.use.owners;
  if (unchecked) {
    for (std::string& owner : owners) owner += TicketNumber{ticket.issuer, ticket.serial}.id();
  }
  book_to_owners(owners, {.at = ticket.charged_at, .cost = cost, .units = changes}, listeners);
}

}  // namespace headgate
