#pragma once

#include <optional>
#include <string_view>

#include "model/decision_event.hpp"
#include "net/address_set.hpp"

namespace headgate {

// An address as servers and proxies write it: bare, with a port, in brackets, with a zone, in
// quotes, or as an element of a Forwarded header. nginx's "unix:" is the loopback address.
std::optional<Address> parse_hop(std::string_view text);

// Reads `forwarded_for` from the right for as long as the hop that wrote it is a proxy. An entry
// that is no address ends the walk, and the proxy that wrote it stands for the client.
ClientAddress find_client(Address peer, std::string_view forwarded_for, const AddressSet& proxies);

}  // namespace headgate
