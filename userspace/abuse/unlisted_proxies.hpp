#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "model/decision_event.hpp"
#include "net/address_set.hpp"

namespace headgate {

// Notices peers that keep forwarding for many clients and are not in clients.proxies. Any client
// can write a forwarding header, so this only informs the operator. Any thread may call.
class UnlistedProxies {
 public:
  void observe(const ClientAddress& peer, Instant now);

  // For the busiest few.
  [[nodiscard]] std::vector<std::string> warnings(const AddressSet& proxies, Instant now) const;
  // Logs those that are new, at a bounded rate.
  void log_new(const AddressSet& proxies, Instant now);

 private:
  // Peers that share a slot compete by Boyer-Moore majority vote, so a busy one keeps it.
  struct Slot {
    Address peer;
    std::uint64_t votes = 0;
    std::uint64_t client_bits = 0;  // linear counting of distinct clients
    Instant seen_at;
    bool logged = false;
  };
  [[nodiscard]] std::vector<std::size_t> busiest(const AddressSet& proxies, Instant now) const;

  mutable std::mutex mutex_;
  std::array<Slot, 1024> slots_{};
  Instant logged_at_;
};

}  // namespace headgate
