// The sets of rules that a protocol and a port match.
#include <algorithm>

#include "edge/compile/compiled_plan.hpp"

namespace headgate {
namespace {

bool can_drop(const EdgeRule& rule) {
  return std::ranges::any_of(rule.limits, [](const EdgeLimit& limit) { return !limit.shadow; });
}

bool matches_kind(const EdgeRule& rule, hg_kind kind) {
  const auto takes = [&](Protocol protocol) {
    return rule.protocol == Protocol::kAny || rule.protocol == protocol;
  };
  const bool portless = rule.ports.empty() && rule.source_ports.empty();
  switch (kind) {
    case HG_KIND_SYN:
      return takes(Protocol::kTcp);
    case HG_KIND_TCP:
    case HG_KIND_TCP_FRAGMENT:
      return takes(Protocol::kTcp) && !rule.syn;
    case HG_KIND_UDP:
    case HG_KIND_UDP_FRAGMENT:
      return takes(Protocol::kUdp) && !rule.syn;
    case HG_KIND_ICMP:
      return takes(Protocol::kIcmp) && !rule.syn && portless;
    case HG_KIND_OTHER:
      return takes(Protocol::kAny) && !rule.syn && portless;
    // A packet that hides its headers might be anything, but must not gain an exemption by it.
    case HG_KIND_TCP_HIDDEN:
      return takes(Protocol::kTcp) && can_drop(rule);
    case HG_KIND_UDP_HIDDEN:
      return takes(Protocol::kUdp) && !rule.syn && can_drop(rule);
    default:
      return can_drop(rule);
  }
}

// Returns the table's offset, or 0 if no rule names such ports.
std::uint32_t write_port_sets(const std::vector<EdgeRule>& rules,
                              std::vector<PortRange> EdgeRule::* ports, TableImage& image) {
  std::uint64_t of_any_port = ~0ULL;
  std::vector<std::uint64_t> of_port(HG_PORTS);
  for (std::size_t i = 0; i < rules.size(); ++i) {
    for (const PortRange& range : rules[i].*ports) {
      of_any_port &= ~(1ULL << i);
      for (std::uint32_t port = range.first; port <= range.last; ++port) of_port[port] |= 1ULL << i;
    }
  }
  if (of_any_port == ~0ULL) return 0;

  std::vector<std::uint16_t> places;
  std::vector<std::uint64_t> sets;
  for (const std::uint64_t named : of_port) {
    if (sets.empty() || sets.back() != (named | of_any_port)) sets.push_back(named | of_any_port);
    places.push_back(static_cast<std::uint16_t>(sets.size() - 1));
  }
  const std::uint32_t offset = image.append(places);
  image.append(sets);
  return offset;
}

std::uint32_t write_ban_ports(const Policy& policy, TableImage& image) {
  // Another host of the fleet may issue such bans although this one does not.
  const auto ports =
      policy.bans ? policy.bans->ports : std::vector<PortRange>{{80, 80}, {443, 443}};
  if (ports.empty()) return 0;
  std::vector<std::uint8_t> bits(HG_PORTS / 8);
  for (const PortRange& range : ports)
    for (std::uint32_t port = range.first; port <= range.last; ++port)
      bits[port / 8] |= static_cast<std::uint8_t>(1U << port % 8);
  return image.append(bits);
}

}  // namespace

void compile_matching(CompiledPlan& plan) {
  const auto& rules = plan.policy->edge.rules;
  for (int kind = 0; kind < HG_KINDS; ++kind)
    for (std::size_t i = 0; i < rules.size(); ++i)
      if (matches_kind(rules[i], static_cast<hg_kind>(kind)))
        plan.config.rules_of_kind[kind] |= 1ULL << i;
  plan.config.port_sets = write_port_sets(rules, &EdgeRule::ports, plan.tables);
  plan.config.source_port_sets = write_port_sets(rules, &EdgeRule::source_ports, plan.tables);
  plan.config.ban_ports = write_ban_ports(*plan.policy, plan.tables);
}

}  // namespace headgate
