#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "identity/caller.hpp"
#include "limiter/charge_list.hpp"
#include "limiter/route_table.hpp"
#include "limiter/ticket.hpp"
#include "model/decision_event.hpp"

namespace headgate {

// Turns one request into UsageEvents. It keeps its memory from one request to the next.
class UsageMeter {
 public:
  // Takes all that it needs of the request, which is gone by the time of the decision.
  void start(const CheckRequest& request, std::span<const Caller> callers, const RouteMatch& match,
             const Policy& policy);
  // Has the store look for a repeat even if no limit applies.
  void add_repeat_check(const CheckRequest& request, std::span<const Caller> callers,
                        const Policy& policy, ChargeList& charges) const;
  void finish(const Decision& decision, std::span<DecisionListener* const> listeners);

  [[nodiscard]] const MeteredUse& use() const { return use_; }

 private:
  MeteredUse use_;
  bool reported_ = false;
  std::vector<std::string_view> refused_by_;
  std::vector<UnitAmount> units_;
};

// Books what a settlement has changed. If it is `unchecked`, another host may have taken it too.
void meter_settlement(const Ticket& ticket, const MeteredUse& settled, bool unchecked,
                      std::span<DecisionListener* const> listeners);

}  // namespace headgate
