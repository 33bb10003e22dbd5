#include "limiter/ticket_issuer.hpp"

#include <algorithm>
#include <vector>

#include "limiter/charge_list.hpp"
#include "model/usage_event.hpp"

namespace headgate {
namespace {

const Limit* limit_for_tier(const Tier& tier, std::uint64_t counter_id, const Policy& policy) {
  const auto find_in = [&](const std::vector<Limit>& limits) {
    const auto found = std::ranges::find_if(limits, [&](const Limit& limit) {
      return limit.counter_id == counter_id && applies_to_tier(limit, tier);
    });
    return found == limits.end() ? nullptr : &*found;
  };
  if (const Limit* limit = find_in(tier.limits)) return limit;
  if (const Limit* limit = find_in(policy.api.limits)) return limit;
  // A route's name is part of its counters' ids, so at most one route has this one.
  for (const Route& route : policy.routes) {
    if (const Limit* limit = find_in(route.limits)) return limit;
  }
  return nullptr;
}

const Limit* limit_of_own_tier(const Ticket& ticket, std::uint64_t counter_id,
                               const Policy& policy) {
  const auto own = policy.tiers.find(ticket.tier);
  return own == policy.tiers.end() ? nullptr : limit_for_tier(own->second, counter_id, policy);
}

// Tiers share counters, each at its own rate, so the ticket's own tier comes first. The request may
// also have met other routes, and keys of other tiers.
const Limit* limit_on_ticket(const Ticket& ticket, std::uint64_t counter_id, const Policy& policy) {
  if (const Limit* limit = limit_of_own_tier(ticket, counter_id, policy)) return limit;
  for (const auto& [name, tier] : policy.tiers) {
    if (const Limit* limit = limit_for_tier(tier, counter_id, policy)) return limit;
  }
  return nullptr;
}

void follow_renames(Ticket& ticket, const QuotaNames& names, const Policy& policy) {
  for (Ticket::Entry& entry : ticket.entries) {
    for (CounterName& name : names.new_names(entry.counter_id, entry.subject)) {
      if (limit_of_own_tier(ticket, entry.counter_id, policy) != nullptr) break;
      if (limit_of_own_tier(ticket, name.id, policy) == nullptr &&
          limit_on_ticket(ticket, entry.counter_id, policy) != nullptr)
        continue;
      entry.counter_id = name.id;
      entry.subject = std::move(name.subject);
    }
  }
}

std::int64_t final_amount(const Limit& limit, std::int64_t charged, const SettleRequest& request) {
  if (limit.algorithm == Algorithm::kConcurrency) return 0;
  if (request.status && limit.refund.test(*request.status)) return 0;
  if (limit.unit.empty()) return request.cost.value_or(charged);
  const auto given = std::ranges::find(request.units, limit.unit, &UnitAmount::unit);
  return given == request.units.end() ? charged : given->amount;
}

}  // namespace

TicketIssuer::TicketIssuer(const AccountStore& account_store, const QuotaNames* quota_names)
    : account_store_(account_store), quota_names_(quota_names) {}

// The key changes only when hosts that started apart meet, so it is not read for every ticket.
TicketSigner& TicketIssuer::current_signer(Instant now) {
  if (!signer_ || std::chrono::abs(now - key_read_at_) >= std::chrono::seconds(1)) {
    const SecretHash key = account_store_.ticket_keys().front();
    if (!signer_ || signer_->key() != key) signer_.emplace(key);
    key_read_at_ = now;
  }
  return *signer_;
}

void TicketIssuer::issue(const ChargeRequest& request, const ChargeResult& result,
                         const Caller& caller, const MeteredUse& use, Decision& decision) {
  const bool numbered_by_store = result.ticket.serial != 0;
  const TicketNumber number = numbered_by_store ? result.ticket : numbers_.next();
  next_.issuer = number.issuer;
  next_.serial = number.serial;
  next_.charged_at = numbered_by_store ? result.charged_at : decision.at;
  next_.tier = decision.tier;
  next_.route = decision.route;
  next_.subject = decision.subject;
  next_.tenant = id_of_subject(caller.tenant);
  next_.use = use;
  next_.entries.clear();
  for (std::size_t index = 0; index < request.charges.size(); ++index) {
    const Charge& charge = request.charges[index];
    const std::int64_t receipt = result.statuses[index].receipt;
    // A limit that was charged nothing may still learn the real cost.
    if (receipt == 0 && charge.amount != 0) continue;
    // A host that has yet to reload knows only the old name.
    const auto old = quota_names_ != nullptr ? quota_names_->stand_in(*charge.limit, charge.subject)
                                             : std::nullopt;
    next_.entries.push_back({old ? old->id : charge.limit->counter_id,
                             old ? old->subject : charge.subject, charge.amount, receipt});
  }
  current_signer(decision.at).sign(next_, decision.ticket);
}

Ticket TicketIssuer::redeem(std::string_view text, const Policy& policy) {
  Ticket ticket = open(text);
  if (quota_names_ != nullptr) follow_renames(ticket, *quota_names_, policy);
  return ticket;
}

Ticket TicketIssuer::open(std::string_view text) {
  if (auto ticket = signer_ ? signer_->open(text) : std::nullopt) return *std::move(ticket);
  for (const SecretHash& key : account_store_.ticket_keys()) {
    if (auto ticket = TicketSigner(key).open(text)) return *std::move(ticket);
  }
  throw RequestError("ticket", "ticket was altered, or issued by a daemon with another store");
}

Settlement settlement_of(const Ticket& ticket, const SettleRequest& request, const Policy& policy) {
  Settlement settlement{.ticket = {ticket.issuer, ticket.serial},
                        .charged_at = ticket.charged_at,
                        .ticket_expires_at = ticket.charged_at + kTicketLifetime};
  for (const Ticket::Entry& entry : ticket.entries) {
    const Limit* limit = limit_on_ticket(ticket, entry.counter_id, policy);
    if (limit == nullptr) continue;
    const std::int64_t change = final_amount(*limit, entry.amount, request) - entry.amount;
    if (change != 0)
      settlement.adjustments.push_back({limit, entry.subject, entry.receipt, change});
  }
  return settlement;
}

CallerTerms terms_on_ticket(const Ticket& ticket, const AccountCache& account_cache) {
  const std::optional<ApiKey> key = ticket.subject.starts_with("key:")
                                        ? account_cache.key_by_id(id_of_subject(ticket.subject))
                                        : std::nullopt;
  CallerTerms terms;
  terms.load(key ? &*key : nullptr, ticket.tenant, account_cache);
  return terms;
}

MeteredUse settled_use(const Ticket& ticket, const SettleRequest& request, const Policy& policy) {
  MeteredUse use{.cost = request.cost.value_or(ticket.use.cost), .units = ticket.use.units};
  const auto amount_of = [&use](std::string_view unit) -> std::int64_t& {
    const auto found = std::ranges::find(use.units, unit, &MeteredUse::Unit::first);
    return (found == use.units.end() ? use.units.emplace_back(unit, 0) : *found).second;
  };
  for (const auto& [unit, amount] : request.units) amount_of(unit) = amount;
  if (!request.status) return use;
  for (const Ticket::Entry& entry : ticket.entries) {
    const Limit* limit = limit_on_ticket(ticket, entry.counter_id, policy);
    if (limit != nullptr && !limit->shadow && limit->algorithm != Algorithm::kConcurrency &&
        limit->refund.test(*request.status))
      (limit->unit.empty() ? use.cost : amount_of(limit->unit)) = 0;
  }
  return use;
}

}  // namespace headgate
