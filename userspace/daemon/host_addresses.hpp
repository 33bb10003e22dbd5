#pragma once

#include <string_view>
#include <vector>

#include "networks/address.hpp"

namespace headgate {

struct VitalAddress {
  Address address;
  std::string_view role;
};

// This host's own addresses, its gateways and its DNS servers. Loopback is left out, since no ban
// drops its packets.
std::vector<VitalAddress> vital_addresses();

// Whether the prefix covers loopback or an address of one of this host's interfaces.
bool covers_this_host(const Prefix& prefix);

}  // namespace headgate
