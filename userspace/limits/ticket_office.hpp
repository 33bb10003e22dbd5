#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "limits/counter_store.hpp"
#include "limits/decision.hpp"
#include "limits/registry.hpp"
#include "limits/ticket.hpp"
#include "limits/ticket_numbers.hpp"
#include "policy/policy.hpp"

namespace headgate {

// One thread's tickets, under the keys that the fleet shares.
class TicketOffice {
 public:
  explicit TicketOffice(const Registry& registry);

  // For an admitted transaction. A repeat gets the ticket of the transaction that it repeats.
  void issue(const Transaction& transaction, Decision& decision);
  // Throws RequestError unless a host of this fleet issued it.
  Ticket redeem(std::string_view text);

 private:
  TicketSeal& current_seal(Instant now);

  const Registry& registry_;
  std::optional<TicketSeal> seal_;
  Instant key_read_at_;
  TicketNumbers numbers_;
  Ticket next_;
};

// What the request changes of what the ticket charged. A limit that a reload has removed since is
// left out.
Settlement settlement_of(const Ticket& ticket, const SettleRequest& request, const Policy& policy);

}  // namespace headgate
