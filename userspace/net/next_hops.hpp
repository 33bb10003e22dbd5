#pragma once

#include <vector>

#include "net/address.hpp"

namespace headgate {

// The next hops of the routes in this network namespace, each once. Needs no privileges.
std::vector<Address> next_hops();

}  // namespace headgate
