#pragma once

#include <span>
#include <string>

#include "api/api.hpp"

namespace headgate {

// After a change of cycle, zone or period, moves the windows that these subjects have in progress.
// Their next requests would too, but an idle one's window could meanwhile end at its old time.
void move_windows(const ApiWorker& worker, std::span<const std::string> subjects);

}  // namespace headgate
