#pragma once

#include <functional>
#include <string>
#include <vector>

#include "edge/attach/interface.hpp"
#include "edge/attach/xdp_hook.hpp"
#include "edge/maps/datapath.hpp"

namespace headgate {

// Putting one generation's program on one interface, in place of any that headgate has there. The
// steps are apart so that several interfaces change together or not at all.
class AttachTransaction {
 public:
  // Changes nothing. Throws if the interface cannot take the program.
  AttachTransaction(Interface interface, AttachMode mode);

  // All that is likely to fail. What was filtering still is.
  void stage(const Datapath& datapath, const Generation& generation);
  // Replaces a program that is attached directly. A dispatcher's members change roles in
  // Datapath::commit() instead.
  void switch_over();
  // Undoes both, as far as they got.
  void roll_back();
  // Removes the programs that now stand by.
  void finish(Warnings& warnings);

  [[nodiscard]] const Interface& interface() const { return interface_; }
  [[nodiscard]] const XdpHook& before() const { return before_; }
  [[nodiscard]] std::uint32_t program_id() const { return program_id_; }
  // Why it is not native, though that was allowed.
  [[nodiscard]] const std::string& note() const { return note_; }

 private:
  void add(const std::function<Program()>& open);
  void clear_hook();

  Interface interface_;
  AttachMode mode_;
  bool bare_ip_;
  XdpHook before_;
  std::vector<FileDescriptor> cleared_;  // taken off, to be restored if this fails
  FileDescriptor replaced_;              // both only for a direct attachment
  FileDescriptor replacement_;
  bool switched_ = false;
  std::uint32_t program_id_ = 0;
  std::string note_;
};

}  // namespace headgate
