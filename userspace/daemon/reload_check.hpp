#pragma once

#include "config/policy.hpp"

namespace headgate {

// Throws InputError if `next` changes what only a restart can. Applying the rest would be unsafe:
// a listener could stay open to the network while its token was taken away.
void check_reloadable(const Policy& running, const Policy& next);

}  // namespace headgate
