#pragma once

#include <optional>
#include <span>
#include <string>

#include "net/address_set.hpp"

namespace headgate {

// Why banning the targets could cut this host off, or much of the internet off from it.
std::optional<std::string> why_ban_is_dangerous(std::span<const Prefix> targets,
                                                const AddressSet& store_addresses,
                                                bool drops_packets,
                                                std::optional<Address> requester = {});

}  // namespace headgate
