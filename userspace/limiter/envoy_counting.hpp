#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "config/envoy_rules.hpp"
#include "identity/client_address.hpp"
#include "limiter/envoy_match.hpp"
#include "model/counter_store.hpp"

// The arithmetic of one call under Envoy rules. Each descriptor adds its hits to a fixed window,
// whether or not the call is refused, and is then compared with its limit.
//
// So the store only counts: every charge is `reported`. As the store tells what remains, not what
// is used, a charge names a limit with more room than any answer depends on.
namespace headgate {

// The limit under which the store holds a unit's counters, with room for at least this many.
const Limit& envoy_window(EnvoyUnit unit, std::int64_t room);

struct EnvoyItem {
  EnvoyMatch match;
  std::optional<EnvoyRate> rate;  // absent: it is not counted
  bool is_refund = false;
  std::int64_t hits = 0;
  std::size_t charge = 0;
  // Of the hits, or the refunds, that the call has for this counter: those up to and with these.
  std::int64_t hits_so_far = 0;
  std::int64_t used = 0;  // after them
  std::optional<Address> own_address;

  [[nodiscard]] bool is_over() const {
    return rate && !is_refund && used > rate->requests_per_unit;
  }
  [[nodiscard]] bool is_shadow() const { return match.rule != nullptr && match.rule->shadow_mode; }
};

// It keeps its memory from one call to the next.
class EnvoyCounting {
 public:
  // Throws RequestError.
  void plan(const EnvoyRule& domain, const EnvoyRequest& call);
  // With the store's answer to `request`. It also lists the refunds.
  void take(const ChargeResult& result);
  // `verdict`, if present, is whether every enforcing limit is over, whatever was counted.
  void respond(const EnvoyOptions& options, std::optional<bool> verdict, Instant at,
               EnvoyResponse& response) const;

  std::vector<EnvoyItem> items;  // of each descriptor
  ChargeRequest request{.reported = true, .wants_ticket = false};
  Settlement refunds;

 private:
  struct Demand {
    std::int64_t highest_limit = 0;
    std::int64_t refunded = 0;
    EnvoyUnit unit = EnvoyUnit::kUnknown;
  };

  void drop_replaced();
  void add_charge(EnvoyItem& item);

  std::vector<Demand> demands_;  // of each charge
};

}  // namespace headgate
