#pragma once

#include <cstdint>
#include <span>

#include "edge/maps/bpf_map.hpp"
#include "edge/patterns/packet_sample.hpp"
#include "headgate/runtime.h"

namespace headgate {

struct Generation;

// The loader's part in finding patterns. It copies samples one way and patterns the other, and
// reads nothing in a packet's headers.
class DropOrder {
 public:
  explicit DropOrder(FileDescriptor known_sources) : known_sources_(std::move(known_sources)) {}

  [[nodiscard]] int fd() const { return order_.fd(); }
  [[nodiscard]] int known_sources_fd() const { return known_sources_.get(); }

  // A rule that is not named loses its patterns.
  void set_patterns(const Generation& generation, std::span<const RulePatterns> rules,
                    std::uint64_t now_ns);

 private:
  SharedValue<hg_drop_order> order_{create_map("hg_drop_order")};
  FileDescriptor known_sources_;
};

// An entry for each rule whose drops are ordered, with as many of its samples as a search can use.
std::vector<RuleSamples> samples_by_rule(const Generation& generation,
                                         std::span<const hg_sample> samples);

}  // namespace headgate
