#pragma once

#include <memory>
#include <optional>
#include <span>

#include "edge/bucket_table.hpp"
#include "edge/counter_table.hpp"
#include "edge/edge_clock.hpp"
#include "edge/pin_folder.hpp"
#include "edge/program.hpp"
#include "edge/sampler.hpp"
#include "edge/standing_table.hpp"
#include "edge/store_peer_table.hpp"

namespace headgate {

// One plan's maps and constants. Every plan gets new programs, so a packet never sees half of one.
struct Generation {
  PolicyPtr policy;
  std::shared_ptr<const NetworkTable> networks;
  hg_config config;
  std::vector<std::uint16_t> counter_rows;
  FileDescriptor tables;
  FileDescriptor tiers;
  std::shared_ptr<BucketTable> buckets;  // the last generation's, if the limits are the same
};

struct ProgramOptions {
  bool bare_ip = false;
  // Whether it leaves charging to an older program on its interface until commit().
  bool stands_by = false;
  bool sandboxed = false;
};

// The state that the programs share, and the steps from one plan to the next: prepare(), load the
// programs, carry_buckets(), switch to them, commit(). Until the last, abandon() undoes it all.
class Datapath {
 public:
  // Takes over what is pinned. With no folder the maps are private.
  Datapath(const PinFolder* pins, EdgeClock clock);

  // Takes over the debts in an attached program's buckets. Those are not the pinned ones if the
  // pins were lost, or if a daemon was killed between switching programs and commit().
  void inherit_buckets(FileDescriptor map);

  [[nodiscard]] std::unique_ptr<Generation> prepare(const CompiledPlan& plan);
  [[nodiscard]] Program open_program(const Generation& generation, ProgramOptions options) const;
  void carry_buckets(const Generation& next);
  void commit(std::unique_ptr<Generation> next);
  void abandon();

  // Null before the first commit().
  [[nodiscard]] const Generation* current() const { return current_.get(); }
  [[nodiscard]] hg_control& control() const { return *control_memory_.as<hg_control>(); }

  void update_standings(std::span<const PrefixStanding> standings);
  void replace_standings(std::span<const PrefixStanding> standings);
  void set_store_peers(std::span<const Address> peers) { store_peers_.replace(peers); }
  void maintain();

  [[nodiscard]] EdgeStats stats() const;
  [[nodiscard]] HeavyHitters heaviest(std::size_t count);

 private:
  [[nodiscard]] std::uint64_t packets_seen() const;

  const PinFolder* pins_;
  EdgeClock clock_;
  FileDescriptor control_map_;
  Mapping control_memory_;
  StandingTable standings_;
  StorePeerTable store_peers_;
  VerdictCounters counters_;
  Sampler sampler_;
  std::shared_ptr<BucketTable> buckets_;
  std::uint64_t carried_at_ticks_ = 0;
  std::unique_ptr<Generation> current_;
};

}  // namespace headgate
