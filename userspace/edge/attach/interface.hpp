#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/input_error.hpp"

namespace headgate {

struct Interface {
  std::string name;
  int index = 0;
};

// Of this network namespace.
std::vector<Interface> list_interfaces();
std::optional<Interface> find_interface(const std::string& name);

// "there is no network interface ...", with the names that there are as its hint.
InputError unknown_interface(const std::string& name);

// As `ethtool -i` shows it; empty if the interface does not say.
std::string driver_of(const Interface& interface);

// Throws InputError if the interface's traffic goes past XDP, as a bridge's does, and names the
// interfaces to filter instead.
void require_traffic_meets_xdp(const Interface& interface);

// Whether its packets start at the IP header rather than at an Ethernet header. Throws InputError
// if they start at neither, since the program would pass them all unread.
bool carries_bare_ip(const Interface& interface);

// Keeps other daemons off the interface, whatever their folders, while the result is open. Throws
// if one has it.
FileDescriptor claim_interface(const Interface& interface);

}  // namespace headgate
