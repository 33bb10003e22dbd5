#pragma once

#include "accounts/account_terms.hpp"
#include "api/admin/json_fields.hpp"
#include "config/policy.hpp"

// AccountTerms in control requests and their answers. Mistakes throw HttpError.
namespace headgate {

// These change what the request names, and leave the rest. Null or an empty text clears a member.

// `suspended`, `expires` and `limits`.
void apply_key_terms(const JsonFields& fields, const Policy& policy, Instant now, ApiKey& key);
// `suspended`, `limits`, `cycle_start` and `timezone`.
void apply_tenant_terms(const JsonFields& fields, const Policy& policy, Tenant& tenant);

// `overlap`: a day unless it is given, and it may be 0.
Micros read_overlap(const JsonFields& fields);

json::object key_json(const ApiKey& key, Instant now);
json::object tenant_json(const Tenant& tenant);

}  // namespace headgate
