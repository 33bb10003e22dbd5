#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "datapath/packets.hpp"
#include "edge/offline_datapath.hpp"
#include "support/scratch.hpp"

namespace headgate::test {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Builds plans from YAML, with networks.csv in reach. Needs no privileges.
class Planning : public testing::Test {
 protected:
  Planning();

  std::unique_ptr<EdgePlan> plan(const std::string& yaml);

  Scratch folder;
  Warnings warnings;  // of the last plan
};

// Skips the test, or fails it in CI, if `require` throws.
void skip_unless(void (*require)());

// The shipped program, on a clock that the test moves.
class Offline : public Planning {
 protected:
  void SetUp() override;

  // The first call loads; later ones reload.
  void load(const std::string& yaml, Framing framing = Framing::kEthernet);
  void at(std::chrono::nanoseconds time) { offline->advance_to(time); }

  // "pass REASON" or "drop REASON", then " by RULE" if one applied.
  std::string send_frame(const Frame& frame);
  std::string send(const Packet& packet) { return send_frame(build(packet)); }
  // How many of that many copies pass.
  int passed(const Packet& packet, int copies);

  void set_prefix_state(const PrefixState& prefix_state) {
    offline->update_prefix_states({&prefix_state, 1});
  }

  std::optional<OfflineDatapath> offline;
};

std::string describe(const FrameOutcome& outcome);
EdgeCount count_in(const EdgeStats& stats, std::string_view rule, std::string_view reason);

// Times count from the epoch, as the offline datapath's clock does.
PrefixState banned(std::string_view target, std::optional<Micros> until = std::nullopt,
                   BanScope scope = BanScope::kEverything);
PrefixState promoted(std::string_view client, const std::string& tier, Micros until);

// what() of the exception that the call throws; empty if it throws none.
std::string failure_of(const std::function<void()>& call);

}  // namespace headgate::test
