#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "model/decision.hpp"
#include "net/address.hpp"

namespace headgate {

struct ClientAddress {
  Address address;
  bool behind_proxy = false;  // its packets never reach this host
  bool behind_nat64 = false;  // `address` is the IPv4 one that the translator stands for
  // A hash of the forwarding entry that it wrote and was not believed about; 0 if there is none.
  std::size_t claimed_client_hash = 0;
};

// One decision, but for a dry run or a report of use. Valid only during the call that delivers it.
struct DecisionEvent {
  const Decision& decision;
  std::size_t subject_hash;  // std::hash of decision.subject
  const std::optional<ClientAddress>& client;
  std::string_view client_subject;                // "ip:PREFIX"
  std::span<const Limit* const> shadow_refusals;  // the shadow limits that would have refused
  Instant at;                                     // on this host's clock
  Micros took;
};

struct ChargeRequest;
struct ChargeResult;
struct UsageEvent;

// Called on the thread that decided, before the answer is sent. It must not block.
class DecisionListener {
 public:
  virtual ~DecisionListener() = default;
  // Before the caller is decided on: time enough to prefetch what its event will need.
  virtual void expect_subject(std::size_t /*subject_hash*/) {}
  virtual void on_decision(const DecisionEvent& /*event*/) {}
  virtual void on_usage(const UsageEvent& /*event*/) {}
  // Where counters stand after a request, a report of use or a settlement. Only with webhooks.
  virtual void on_counters(const ChargeRequest& /*request*/, const ChargeResult& /*result*/) {}
};

}  // namespace headgate
