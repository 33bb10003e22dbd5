#pragma once

#include <memory>
#include <optional>
#include <span>

#include "edge/floods/flood_defences.hpp"
#include "edge/maps/bucket_table.hpp"
#include "edge/maps/drop_order.hpp"
#include "edge/maps/edge_clock.hpp"
#include "edge/maps/older_state.hpp"
#include "edge/maps/prefix_table.hpp"
#include "edge/maps/program.hpp"
#include "edge/maps/sampler.hpp"
#include "edge/maps/store_peer_table.hpp"
#include "edge/maps/verdict_counters.hpp"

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
  bool standby = false;
  bool offline = false;
};

// The state that the programs share, and the steps from one plan to the next: prepare(), load the
// programs, carry_buckets(), switch to them, commit(). Until the last, abandon() undoes it all.
class Datapath {
 public:
  // Takes over what is pinned, also by an older release. With no folder the maps are private.
  Datapath(PinFolder* pins, EdgeClock clock);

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
  // Only with a pin folder: an offline program has no host to defend.
  [[nodiscard]] FloodDefences& floods() { return floods_.value(); }
  [[nodiscard]] hg_test_run& test_run() const { return *test_run_; }

  void update_prefix_states(std::span<const PrefixState> prefix_states);
  void replace_prefix_states(std::span<const PrefixState> prefix_states);
  void set_store_peers(std::span<const Address> peers) { store_peers_.replace(peers); }
  [[nodiscard]] SampleBatch take_samples();
  void set_patterns(std::span<const RulePatterns> rules);
  void maintain();

  [[nodiscard]] EdgeStats stats() const;
  [[nodiscard]] HeavyHitters heaviest(std::size_t count);

 private:
  [[nodiscard]] FileDescriptor open_state(const char* name) const;

  PinFolder* pins_;
  EdgeClock clock_;
  OlderState older_;  // until the first commit()
  SharedValue<hg_control> control_;
  SharedValue<hg_test_run> test_run_{create_map("hg_test_run")};
  PrefixTable prefixes_;
  StorePeerTable store_peers_;
  VerdictCounters counters_;
  DropOrder drop_order_{open_state("hg_known")};
  Sampler sampler_;
  std::optional<FloodDefences> floods_;
  std::shared_ptr<BucketTable> buckets_;
  std::uint64_t carried_at_ticks_ = 0;
  std::unique_ptr<Generation> current_;
};

}  // namespace headgate
