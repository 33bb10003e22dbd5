#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "base/file_descriptor.hpp"
#include "headgate/config.h"

struct bpf_object;
struct headgate_bpf;

namespace headgate {

// The verifier's refusal, which no other mode or driver would change.
class ProgramRefused : public std::runtime_error {
 public:
  explicit ProgramRefused(const std::string& reason)
      : std::runtime_error("the kernel refused the XDP program: " + reason +
                           "\nhint: headgate needs Linux 6.1 or later") {}
};

// Descriptors of the maps that bpf/maps.h declares.
struct ProgramMaps {
  int control;
  int buckets;
  int standings;
  int store_peers;
  int counters;
  int tables;
  int tiers;
  int samples;
};

// The XDP program, configured and not yet in the kernel.
class Program {
 public:
  Program(const hg_config& config, const ProgramMaps& maps);

  // For libxdp, which has to do the loading itself.
  [[nodiscard]] bpf_object* object() const;
  // As a program of its own. Throws with the verifier's reason.
  [[nodiscard]] FileDescriptor load() const;

 private:
  std::shared_ptr<headgate_bpf> skeleton_;
};

}  // namespace headgate
