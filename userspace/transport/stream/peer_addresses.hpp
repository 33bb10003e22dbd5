#pragma once

#include <vector>

#include "net/address.hpp"

// Where this process reaches its stores, whichever of its clients does: servers, Sentinels and
// cluster nodes, as names resolve now. The edge keeps bans off these addresses.
namespace headgate {

// Counts an address as a peer while it lives and for a minute after, which bridges the pause before
// a reconnection.
class PeerInUse {
 public:
  explicit PeerInUse(Address address);
  ~PeerInUse();
  PeerInUse(const PeerInUse&) = delete;
  PeerInUse& operator=(const PeerInUse&) = delete;

 private:
  Address address_;
};

// Ascending. Any thread may call.
std::vector<Address> peer_addresses();

}  // namespace headgate
