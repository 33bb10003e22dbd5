#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "config/edge_policy.hpp"
#include "edge/floods/flood_log.hpp"
#include "edge/floods/kernel_facts.hpp"
#include "edge/floods/own_addresses.hpp"
#include "edge/floods/refusal_judge.hpp"
#include "edge/maps/bpf_map.hpp"
#include "edge/maps/edge_clock.hpp"
#include "edge/maps/pin_folder.hpp"
#include "headgate/floods.h"

namespace headgate {

// The loader's part in the flood defences. The program starts and ends them by itself; this tells
// it what only user space can know, and reports what it does.
class FloodDefences {
 public:
  // Takes over what is pinned, with its secret and the floods that are going on.
  explicit FloodDefences(const PinFolder& pins);

  // For a new program. None if it is to have no defences.
  [[nodiscard]] std::vector<int> maps(const FloodPolicy& policy) const;
  [[nodiscard]] bool can_ask_conntrack() const { return conntrack_.can_be_asked; }

  // Returns true when conntrack has been loaded since the programs were. They cannot ask it, so the
  // defences stand down until note_new_programs().
  bool inspect_host();
  void note_new_programs();

  // Due ten times a second.
  void watch(const FloodPolicy& policy, EdgeTime now);
  [[nodiscard]] FloodReport report() const { return {log_.floods(), stood_down_}; }

 private:
  void publish_conntrack();
  void follow_slot(std::uint32_t index, const FloodPolicy& policy, EdgeTime now);
  [[nodiscard]] std::string why_answers_fail(std::uint64_t now_ns) const;
  [[nodiscard]] std::vector<std::string> list_stood_down(const FloodPolicy& policy,
                                                         std::uint64_t now_ns) const;

  SharedValue<hg_floods> state_;
  FileDescriptor tables_;
  OwnAddresses own_addresses_;
  Conntrack conntrack_ = inspect_conntrack();
  bool programs_ask_conntrack_ = conntrack_.can_be_asked;
  bool has_had_flows_ = false;
  std::array<RefusalJudge, 2> judges_;

  struct SeenFlood {
    std::uint64_t started_ns = 0;
    Flood flood;
  };
  std::vector<SeenFlood> seen_{HG_FLOOD_SLOTS};  // the latest of each slot
  FloodLog log_;
  std::vector<std::string> stood_down_;
};

}  // namespace headgate
