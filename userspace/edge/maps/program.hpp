#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "headgate/config.h"
#include "headgate/floods.h"
#include "headgate/runtime.h"

struct bpf_object;

namespace headgate {

// The verifier's refusal, which no other mode or driver would change.
class ProgramRefused : public std::runtime_error {
 public:
  explicit ProgramRefused(const std::string& reason)
      : std::runtime_error("the kernel refused the XDP program: " + reason +
                           "\nhint: headgate needs Linux 6.1 or later") {}
};

// The XDP program, configured and not yet in the kernel.
class Program {
 public:
  // Only to read its declarations.
  Program();
  // With a descriptor of each map that bpf/maps.h declares. They are matched by name. Without
  // `flood_maps` it is the plain program, which has no flood defences.
  Program(const hg_config& config, std::vector<int> maps, const std::vector<int>& flood_maps);

  // For libxdp, which has to do the loading itself.
  [[nodiscard]] bpf_object* object() const;
  // As a program of its own. Throws with the verifier's reason.
  [[nodiscard]] FileDescriptor load() const;

 private:
  std::shared_ptr<bpf_object> object_;
};

}  // namespace headgate
