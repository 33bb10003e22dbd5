#pragma once

#include <optional>
#include <vector>

#include "net/address.hpp"

namespace headgate {

bool is_loopback(Address address);

// Of this host's interfaces.
std::vector<Address> own_addresses();

// Absent for a Unix socket.
std::optional<Address> peer_address(int socket);

// Whether the prefix covers loopback or an address of one of this host's interfaces.
bool covers_this_host(const Prefix& prefix);

}  // namespace headgate
