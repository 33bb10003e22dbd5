#pragma once

#include <optional>
#include <string>

#include "net/address_set.hpp"

namespace headgate {

// Says how much `after` newly covers, as in "25% of IPv4", if that is more than a feed gains from
// one update to the next. What it has lost makes up for nothing, and what is `harmless` does not
// count.
std::optional<std::string> vast_growth(const AddressSet& before, const AddressSet& after,
                                       const AddressSet& harmless = {});

// Private, shared, loopback and link-local addresses.
const AddressSet& internal_addresses();

}  // namespace headgate
