#pragma once

#include <vector>

#include "net/address.hpp"

namespace headgate::cli {

// The client addresses of the SSH sessions that this process runs under. sudo clears the variables
// that name them, so those of every ancestor are read too.
std::vector<Address> ssh_client_addresses();

}  // namespace headgate::cli
