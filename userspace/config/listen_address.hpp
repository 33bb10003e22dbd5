#pragma once

#include "config/context.hpp"

namespace headgate::config {

// Fails if it is among `taken`, and else joins them.
ListenAddress read_listen_address(const Value& value, const Context& context,
                                  std::vector<ListenAddress>& taken);

bool stays_on_this_host(const ListenAddress& listener);

}  // namespace headgate::config
