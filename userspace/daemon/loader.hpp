#pragma once

#include "config/load_policy.hpp"
#include "daemon/channel.hpp"
#include "daemon/paths.hpp"

namespace headgate {

// The process that keeps the privileges: it reads the files and manages the XDP program, and hears
// from nobody but the server. Returns when the server stops or dies.
void run_loader(Channel channel, const PolicySource& source, const Paths& paths);

}  // namespace headgate
