#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "edge/compile/plan.hpp"
#include "edge/edge.hpp"

namespace headgate {

enum class Framing : std::uint8_t { kEthernet, kBareIp };

struct FrameOutcome {
  bool dropped = false;
  std::string_view reason;         // as in EdgeCount
  const EdgeRule* rule = nullptr;  // in the policy of the last apply()
  // Bit N is set if a shadow limit of EdgePer N would have dropped the frame.
  unsigned shadowed = 0;
};

// The real XDP program with maps of its own, attached to nothing, on a clock that the caller sets.
// It needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, and throws without them.
class OfflineDatapath {
 public:
  explicit OfflineDatapath(const EdgePlan& plan, Framing framing = Framing::kEthernet);
  ~OfflineDatapath();

  // A reload: buckets, bans, promotions and counters stay. The plan is not needed afterwards.
  void apply(const EdgePlan& plan);

  // The clock starts at 0 and holds 36 years; a time before the current one is ignored. To bans
  // and promotions it is that long after the epoch.
  void advance_to(std::chrono::nanoseconds time);

  // A frame of up to 64 KiB. One shorter than an Ethernet header is padded with zeros.
  // `linear_bytes` ends its first buffer early, which takes Linux 6.18.
  FrameOutcome run(std::span<const std::uint8_t> frame,
                   std::optional<std::uint32_t> linear_bytes = std::nullopt);

  // As in Edge.
  void update_prefix_states(std::span<const PrefixState> prefix_states);
  void replace_prefix_states(std::span<const PrefixState> prefix_states);
  void set_store_peers(std::span<const Address> peers);
  [[nodiscard]] SampleBatch take_samples();
  void set_patterns(std::span<const RulePatterns> rules);
  void maintain();
  [[nodiscard]] EdgeStats stats() const;
  [[nodiscard]] HeavyHitters heaviest(std::size_t count);

  // For running it from other threads or programs. Valid until the next apply().
  [[nodiscard]] int program_fd() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
