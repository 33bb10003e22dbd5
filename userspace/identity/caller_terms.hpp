#pragma once

#include <string_view>

#include "accounts/account_cache.hpp"
#include "model/decision.hpp"

namespace headgate {

// The terms of a caller's key and of its tenant. Either may be empty.
struct CallerTerms {
  AccountTerms key;
  AccountTerms tenant;

  // `stored_key` may be null, and `tenant_id` empty.
  void load(const ApiKey* stored_key, std::string_view tenant_id,
            const AccountCache& account_cache);

  [[nodiscard]] Denial denial(Instant now) const;
  [[nodiscard]] bool changes_limits() const {
    return !key.limits.empty() || !tenant.limits.empty() || tenant.cycle_start ||
           tenant.zone != nullptr;
  }
};

}  // namespace headgate
