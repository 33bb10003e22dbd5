#pragma once

#include <array>
#include <cstdint>

// What the flood defences ask of the kernel, about the network namespace of the calling thread.
namespace headgate {

// Without it the program cannot read sockets and tracked connections.
bool kernel_has_btf();

struct Conntrack {
  bool is_loaded = false;
  bool can_be_asked = false;  // by XDP
  bool is_strict = false;     // it takes no connection whose SYN it has not seen
};

Conntrack inspect_conntrack();

// False also if that cannot be told.
bool is_conntrack_empty();

// Running totals of the TCP and of the UDP packets that the kernel has turned away. Both include
// what a firewall has dropped. Only their differences have a meaning.
using Refusals = std::array<std::int64_t, 2>;

Refusals count_refusals();

}  // namespace headgate
