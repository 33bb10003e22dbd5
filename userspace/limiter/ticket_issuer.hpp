#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/policy.hpp"
#include "identity/caller.hpp"
#include "limiter/ticket.hpp"
#include "model/account_store.hpp"
#include "model/counter_store.hpp"
#include "model/decision.hpp"
#include "model/quota_names.hpp"

namespace headgate {

// One thread's tickets, under the keys that the fleet shares.
class TicketIssuer {
 public:
  // `quota_names` may be null.
  TicketIssuer(const AccountStore& account_store, const QuotaNames* quota_names);

  // For an admitted request. A repeat gets the ticket of the request that it repeats.
  void issue(const ChargeRequest& request, const ChargeResult& result, const Caller& caller,
             const MeteredUse& use, Decision& decision);
  // Throws RequestError unless a host of this fleet issued it.
  Ticket redeem(std::string_view text, const Policy& policy);

 private:
  Ticket open(std::string_view text);
  TicketSigner& current_signer(Instant now);

  const AccountStore& account_store_;
  const QuotaNames* quota_names_;
  std::optional<TicketSigner> signer_;
  Instant key_read_at_;
  TicketNumber numbers_ = TicketNumber::of_new_issuer();
  Ticket next_;
};

// What the request changes of what the ticket charged. A limit that a reload has removed since is
// left out.
Settlement settlement_of(const Ticket& ticket, const SettleRequest& request, const Policy& policy);
// Those that its caller has now.
CallerTerms terms_on_ticket(const Ticket& ticket, const AccountCache& account_cache);
// The ticket's cost and units after the request. One that any of its limits refunds is 0.
MeteredUse settled_use(const Ticket& ticket, const SettleRequest& request, const Policy& policy);

}  // namespace headgate
