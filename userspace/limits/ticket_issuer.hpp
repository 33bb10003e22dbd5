#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "limits/counter_store.hpp"
#include "limits/decision.hpp"
#include "limits/registry.hpp"
#include "limits/ticket.hpp"
#include "policy/policy.hpp"

namespace headgate {

// One thread's tickets, under the keys that the fleet shares.
class TicketIssuer {
 public:
  explicit TicketIssuer(const Registry& registry);

  // For an admitted request. A repeat gets the ticket of the request that it repeats.
  void issue(const ChargeRequest& request, const ChargeResult& result, Decision& decision);
  // Throws RequestError unless a host of this fleet issued it.
  Ticket redeem(std::string_view text);

 private:
  TicketSigner& current_signer(Instant now);

  const Registry& registry_;
  std::optional<TicketSigner> signer_;
  Instant key_read_at_;
  TicketNumber numbers_ = TicketNumber::of_new_issuer();
  Ticket next_;
};

// What the request changes of what the ticket charged. A limit that a reload has removed since is
// left out.
Settlement settlement_of(const Ticket& ticket, const SettleRequest& request, const Policy& policy);

}  // namespace headgate
