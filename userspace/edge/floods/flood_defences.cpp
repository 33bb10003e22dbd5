#include "edge/floods/flood_defences.hpp"

#include <net/if.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "base/random.hpp"
#include "headgate/config.h"

namespace headgate {
namespace {

// By their places in hg_flood_slot.logged_action.
constexpr auto kActions =
    std::to_array<std::string_view>({"passed", "shadow", "answered", "dropped"});

FloodMode mode_of(const FloodPolicy& policy, std::uint32_t kind) {
  return std::array{policy.syn, policy.tcp, policy.udp, policy.fragments}.at(kind);
}

Instant on_calendar(std::uint64_t monotonic_ns, EdgeTime now) {
  const std::chrono::nanoseconds ago(static_cast<std::int64_t>(now.monotonic_ns - monotonic_ns));
  return now.wall - std::chrono::floor<Micros>(ago);
}

Flood new_flood(std::uint32_t index, const hg_flood_slot& slot, EdgeTime now) {
  Flood flood{.id = fmt::format("{:x}-{}", slot.started_ns, index),
              .kind = std::string(kFloodKinds.at(hg_kind_of_slot(index))),
              .started_at = on_calendar(slot.started_ns, now)};
  if (index / HG_SLOTS_PER_GROUP == HG_UDP_SOURCE_PORTS) {
    flood.source_port = slot.flood_port;
  } else if (index < HG_ANY_PORT_SLOTS) {
    flood.port = slot.flood_port;
  }
  return flood;
}

}  // namespace

FloodDefences::FloodDefences(const PinFolder& pins)
    : state_(pins.open_or_create(".data.floods", "hg_floods")),
      tables_(pins.open_or_create("hg_flood_tables")) {
  if (state_->secret[0] == 0) {
    state_->syn_one_in = 1;
    state_->inspect_below[HG_KIND_SYN] = ~0U;
    state_->inspect_below[HG_KIND_TCP] = state_->inspect_below[HG_KIND_UDP] = ~0U / HG_FLOOD_ONE_IN;
    state_->secret[1] = random_u64();
    state_->secret[0] = random_u64() | 1;
  }
}

std::vector<int> FloodDefences::maps(const FloodPolicy& policy) const {
  if (!has_defences(policy) || !kernel_has_btf()) return {};
  return {state_.fd(), tables_.get(), own_addresses_.fd()};
}

bool FloodDefences::inspect_host() {
  const Conntrack before = std::exchange(conntrack_, inspect_conntrack());
  publish_conntrack();
  return conntrack_.can_be_asked && !before.can_be_asked;
}

void FloodDefences::note_new_programs() {
  programs_ask_conntrack_ = conntrack_.can_be_asked;
  publish_conntrack();
}

void FloodDefences::publish_conntrack() {
  state_->is_blind = conntrack_.is_loaded && !programs_ask_conntrack_ ? 1 : 0;
  state_->no_cookies = conntrack_.is_strict ? 1 : 0;
}

void FloodDefences::watch(const FloodPolicy& policy, EdgeTime now) {
  for (std::size_t i = 0; i < judges_.size(); ++i)
    judges_.at(i).judge(state_->unowned[i], now.monotonic_ns,
                        [i] { return count_refusals().at(i); });
  // Many hosts have conntrack and no rule that uses it, and asking it is a fifth of a drop's cost.
  constexpr std::uint64_t kNoFlowsForNs = 250'000'000;
  has_had_flows_ = has_had_flows_ || (conntrack_.is_loaded && !is_conntrack_empty());
  state_->no_flows_until_ns =
      has_had_flows_ || !conntrack_.is_loaded ? 0 : now.monotonic_ns + kNoFlowsForNs;
  for (std::uint32_t index = 0; index < HG_FLOOD_SLOTS; ++index) follow_slot(index, policy, now);

  std::vector<std::string> stood_down = list_stood_down(policy, now.monotonic_ns);
  for (const std::string& reason : stood_down)
    if (std::ranges::count(stood_down_, reason) == 0) spdlog::warn("{}", reason);
  stood_down_ = std::move(stood_down);
  own_addresses_.follow_changes();
}

void FloodDefences::follow_slot(std::uint32_t index, const FloodPolicy& policy, EdgeTime now) {
  hg_flood_slot& shared = state_->slots[index];
  // The program writes this last, so a flood is seen whole or not yet.
  const std::uint64_t until_ns = std::atomic_ref(shared.until_ns).load();
  const hg_flood_slot slot = shared;
  auto& [started_ns, flood] = seen_[index];
  if (until_ns <= slot.started_ns) return;
  if (started_ns != slot.started_ns) {
    if (started_ns != 0 && !flood.ended_at) {
      flood.ended_at = on_calendar(slot.started_ns, now);
      log_.record(flood);
    }
    started_ns = slot.started_ns;
    flood = new_flood(index, slot, now);
  } else if (flood.ended_at) {
    return;
  }

  const std::uint32_t kind = hg_kind_of_slot(index);
  flood.peak_per_s = slot.peak_packets * 1'000'000'000ULL / HG_FLOOD_WINDOW_NS;
  flood.packets = slot.flood_packets;
  flood.note = kind == HG_FLOOD_SYN ? why_answers_fail(now.monotonic_ns) : "";
  if (mode_of(policy, kind) == FloodMode::kShadow) {
    flood.action = "shadow";
  } else if (mode_of(policy, kind) == FloodMode::kOff || !flood.note.empty()) {
    flood.action = "passed";
  } else {
    flood.action = kind == HG_FLOOD_SYN ? "answered" : "dropped";
  }
  // The program reads a coarse clock, and may yet extend a flood that is just over by this one.
  constexpr std::uint64_t kClockLagNs = 20'000'000;
  if (until_ns + kClockLagNs <= now.monotonic_ns)
    flood.ended_at = on_calendar(until_ns - HG_FLOOD_HOLD_NS, now);
  if (slot.logged_ns == started_ns) {
    flood.action = kActions.at(slot.logged_action % kActions.size());
    log_.restore(flood);
  } else {
    log_.record(flood);
  }
  if (!flood.ended_at) return;
  shared.logged_action =
      static_cast<std::uint8_t>(std::ranges::find(kActions, flood.action) - kActions.begin());
  shared.logged_ns = started_ns;
}

std::string FloodDefences::why_answers_fail(std::uint64_t now_ns) const {
  for (const hg_answer_path& path : state_->paths) {
    std::array<char, IF_NAMESIZE> name{};
    if (path.lost_until_ns > now_ns && ::if_indextoname(path.ifindex, name.data()) != nullptr)
      return fmt::format(
          "answers that XDP sends from {} do not reach clients, or their resets are lost",
          name.data());
  }
  return {};
}

std::vector<std::string> FloodDefences::list_stood_down(const FloodPolicy& policy,
                                                        std::uint64_t now_ns) const {
  constexpr std::uint64_t kShownNs = 60'000'000'000;
  if (!has_defences(policy)) return {};
  if (!kernel_has_btf())
    return {"the flood defences stand down: the kernel lacks CONFIG_DEBUG_INFO_BTF"};
  if (state_->is_blind != 0) {
    return {
        "the flood defences stand down: XDP cannot ask conntrack, which takes "
        "CONFIG_DEBUG_INFO_BTF_MODULES"};
  }
  std::vector<std::string> reasons;
  if (const std::string why = why_answers_fail(now_ns);
      policy.syn == FloodMode::kOn && !why.empty())
    reasons.push_back("the syn flood defence stands down: " + why);
  for (const std::uint32_t kind : {HG_FLOOD_TCP, HG_FLOOD_UDP}) {
    const std::uint64_t wanted_ns = state_->unowned[kind - HG_FLOOD_TCP].wanted_ns;
    if (mode_of(policy, kind) == FloodMode::kOff || wanted_ns == 0 || wanted_ns + kShownNs < now_ns)
      continue;
    reasons.push_back(
        fmt::format("the {} flood defence stands down on some ports: the host accepts packets that "
                    "have no socket or tracked connection, as with stateless NAT or IPVS",
                    kFloodKinds.at(kind)));
  }
  return reasons;
}

}  // namespace headgate
