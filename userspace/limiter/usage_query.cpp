#include "limiter/usage_query.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/percent_encoding.hpp"
#include "base/text.hpp"
#include "limiter/request_checks.hpp"

namespace headgate {
namespace {

template <typename Visitor>
void for_each_limit_of_tier(const Tier& tier, const Policy& policy, const Visitor& visit) {
  const auto visit_list = [&](const LimitList& list) {
    for (const Limit& limit : *list.limits) {
      if (applies_to_tier(limit, tier)) visit(limit, list);
    }
  };
  visit_list(LimitList::of(tier));
  visit_list(LimitList::of(policy.api));
  for (const Route& route : policy.routes) visit_list(LimitList::of(route));
}

std::string total_subject(const LimitList& list) {
  return std::string(list.total_prefix).append(list.name);
}

std::vector<LimitList> lists_with_a_total(const Policy& policy) {
  std::vector<LimitList> lists{LimitList::of(policy.api)};
  for (const auto& [name, tier] : policy.tiers) lists.push_back(LimitList::of(tier));
  for (const Route& route : policy.routes) lists.push_back(LimitList::of(route));
  std::erase_if(lists, [](const LimitList& list) {
    return std::ranges::count(*list.limits, Per::kTotal, &Limit::per) == 0;
  });
  return lists;
}

void identify_total(const std::string& subject, const Policy& policy, Caller& caller) {
  std::vector<std::string> totals;
  for (const LimitList& list : lists_with_a_total(policy)) totals.push_back(total_subject(list));
  if (totals.empty()) throw RequestError("subject", "no limit has per: total");
  if (std::ranges::find(totals, subject) == totals.end())
    throw RequestError("subject", fmt::format("the totals are {}", fmt::join(totals, ", ")));
  caller = {.target = subject, .is = Per::kTotal, .tier = &policy.tiers.begin()->second};
}

}  // namespace

void list_limits_of_caller(const Caller& caller, const Policy& policy, ChargeList& list) {
  for_each_limit_of_tier(*caller.tier, policy, [&](const Limit& limit, const LimitList& owner) {
    if (!limit.shadow && limit.per != Per::kTarget) list.add(limit, owner, caller, 0);
  });
}

bool meets_limit(const Tier& tier, std::string_view name, const Policy& policy) {
  bool meets = false;
  for_each_limit_of_tier(
      tier, policy, [&](const Limit& limit, const LimitList&) { meets |= limit.name == name; });
  return meets;
}

void identify_subject(std::string_view subject, const Policy& policy,
                      const AccountCache& account_cache, Caller& caller) {
  const std::size_t colon = std::min(subject.find(':'), subject.size());
  const std::string kind = lowercase(subject.substr(0, colon));
  const std::string_view id = subject.substr(std::min(colon + 1, subject.size()));
  if (kind == "total") return identify_total(fmt::format("total:{}", id), policy, caller);
  CheckRequest request;
  if (kind == "key") request.key_id = id;
  if (kind == "user" || kind == "target") request.user = id;
  if (kind == "tenant") request.tenant = id;
  std::string tenant_of_user;
  if (const std::size_t slash = id.find('/');
      kind == kTenantUserKind && slash + 1 < id.size() && slash != std::string_view::npos) {
    request.tenant = tenant_of_user = percent_decoded(id.substr(0, slash));
    request.user = id.substr(slash + 1);
  }
  for (const std::string_view part : {request.key_id, request.user, request.tenant})
    check_id_length("subject", part);
  // A client's IPv6 prefix may be given as decisions show it.
  if (kind == "ip" && parse_prefix(id)) request.ip = id.substr(0, id.find('/'));
  if (request.key_id.empty() && request.user.empty() && request.tenant.empty() &&
      request.ip.empty()) {
    // The text is not repeated, since it may be a secret.
    throw RequestError("subject",
                       "a subject is key:ID, user:ID, tenant:ID, tenant-user:TENANT/USER, "
                       "ip:ADDRESS, target:NAME, total:api, total:tier:NAME or total:route:NAME");
  }
  caller.identify(request, nullptr, policy, account_cache);
  // A tenant has counters of its own, which are not its key's or user's to show or reset.
  if (caller.is != Per::kTenant) caller.tenant.clear();
  if (kind != "target") return;
  caller.user.clear();
  caller.target = subject_of_target(id);
  caller.is = Per::kTarget;
}

// A request may have named any tier, and the caller stands in for any subject that it lacks.
void list_limits_of_subject(const Caller& subject, const Policy& policy,
                            const QuotaNames* quota_names, ChargeList& list) {
  std::unordered_set<std::uint64_t> counters;
  const auto add = [&](const Limit& limit, const LimitList& owner) {
    if (limit.per == Per::kTotal ? total_subject(owner) != subject.subject()
                                 : subject.is == Per::kTotal)
      return;
    const auto old =
        quota_names != nullptr ? quota_names->stand_in(limit, subject.subject()) : std::nullopt;
    if (counters.insert(old ? old->id : limit.counter_id).second)
      list.add(limit, owner, subject, 0);
  };
  for_each_limit_of_tier(*subject.tier, policy, add);
  for (const auto& [name, tier] : policy.tiers) for_each_limit_of_tier(tier, policy, add);
}

void keep_relevant_limits(const Caller& subject, const Policy& policy, Decision& usage) {
  if (subject.is == Per::kTotal) {
    usage.tier = {};
    return;
  }
  const bool is_a_caller = subject.is != Per::kTenant && subject.is != Per::kTarget;
  std::unordered_set<std::uint64_t> usual;
  for_each_limit_of_tier(*subject.tier, policy, [&](const Limit& limit, const LimitList&) {
    if (limit.per == subject.is || (is_a_caller && limit.per == Per::kCaller))
      usual.insert(limit.counter_id);
  });
  std::erase_if(usage.limits, [&](const LimitStatus& status) {
    return status.remaining == status.limit->burst && !usual.contains(status.limit->counter_id);
  });
}

}  // namespace headgate
