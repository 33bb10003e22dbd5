#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "config/edge_policy.hpp"
#include "edge/maps/program.hpp"

namespace headgate {

struct HookedProgram {
  std::uint32_t id = 0;
  std::string name;
  std::optional<std::uint64_t> owner;  // its hg_control.owner, if it is headgate's
  std::uint32_t buckets_id = 0;        // of its map, if it is headgate's
};

// What an interface runs.
struct XdpHook {
  std::uint32_t root_id = 0;            // of the program or the dispatcher; 0 if there is none
  AttachMode mode = AttachMode::kAuto;  // kAuto if there is none
  bool dispatcher = false;
  std::vector<HookedProgram> programs;  // the dispatcher's members, or the one program
};

// Cheap enough to poll.
std::uint32_t hook_root_id(int ifindex);
XdpHook inspect_hook(int ifindex);

// Empty if it no longer exists.
FileDescriptor open_program_by_id(std::uint32_t id);
std::uint32_t id_of_program(int program);

// The functions below throw std::runtime_error with the kernel's reason alone.

// Through libxdp: in its dispatcher where the kernel allows that, else directly. Returns the id.
std::uint32_t add_to_hook(int ifindex, AttachMode mode, const std::function<Program()>& open);
// Puts back a program that was taken off.
void restore_to_hook(int ifindex, AttachMode mode, int program);
// Atomically, and only if `current` is what the interface runs directly. Either may be -1 for none.
void swap_in_hook(int ifindex, AttachMode mode, int current, int next);
void remove_from_hook(int ifindex, const XdpHook& hook, std::uint32_t id);

// libxdp's pins would keep a dispatcher's members loaded after its interface has gone.
void unpin_dispatcher(int ifindex, std::uint32_t dispatcher_id);

}  // namespace headgate
