#pragma once

#include <string_view>

#include "limiter/charge_list.hpp"
#include "model/quota_names.hpp"

// Questions about counters that charge nothing: a consumer's own, and the operator's.
namespace headgate {

// Every enforcing limit that the caller can meet, but for those on a target.
void list_limits_of_caller(const Caller& caller, const Policy& policy, ChargeList& list);

// Whether a caller of the tier can meet a limit of this name.
bool meets_limit(const Tier& tier, std::string_view name, const Policy& policy);

// A subject as the operator writes it, such as "key:ID", as a caller. Throws RequestError.
void identify_subject(std::string_view subject, const Policy& policy,
                      const AccountCache& account_cache, Caller& caller);

// The limits that can hold use of the subject, under its tier where that has them. `quota_names`
// may be null.
void list_limits_of_subject(const Caller& subject, const Policy& policy,
                            const QuotaNames* quota_names, ChargeList& list);

// Drops the idle limits that a subject of this kind and tier meets only by exception.
void keep_relevant_limits(const Caller& subject, const Policy& policy, Decision& usage);

}  // namespace headgate
