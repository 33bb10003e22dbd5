#include "edge/compile/plan.hpp"

#include <xxhash.h>

#include <algorithm>

#include "edge/compile/compiled_plan.hpp"

namespace headgate {
namespace {

hg_kind kind_of(const Probe& probe) {
  if (probe.protocol == Protocol::kUdp) return HG_KIND_UDP;
  if (probe.protocol == Protocol::kIcmp) return HG_KIND_ICMP;
  if (probe.syn) return HG_KIND_SYN;
  return probe.protocol == Protocol::kTcp || probe.port ? HG_KIND_TCP : HG_KIND_OTHER;
}

bool rule_takes_ports(const EdgeRule& rule, const Probe& probe) {
  const auto holds_port = [&](const PortRange& range) {
    return probe.port && range.first <= *probe.port && *probe.port <= range.last;
  };
  return rule.source_ports.empty() &&
         (rule.ports.empty() || std::ranges::any_of(rule.ports, holds_port));
}

const EdgeRule* first_rule_for(const CompiledPlan& plan, const Probe& probe) {
  const auto& rules = plan.policy->edge.rules;
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const SourceList& from = rules[i].from;
    const bool takes_source = from.empty() || plan.sources.from[i].contains(probe.source) ||
                              (from.proxies && plan.policy->clients.proxies.contains(probe.source));
    const bool takes_kind = (plan.config.rules_of_kind[kind_of(probe)] >> i & 1) != 0;
    if (takes_source && takes_kind && rule_takes_ports(rules[i], probe)) return &rules[i];
  }
  return nullptr;
}

void compile_floods(const FloodPolicy& floods, hg_config& config) {
  static_assert(static_cast<int>(FloodMode::kShadow) == HG_FLOODS_SHADOW &&
                static_cast<int>(FloodMode::kOn) == HG_FLOODS_ON);
  config.floods[HG_FLOOD_SYN] = static_cast<__u8>(floods.syn);
  config.floods[HG_FLOOD_TCP] = static_cast<__u8>(floods.tcp);
  config.floods[HG_FLOOD_UDP] = static_cast<__u8>(floods.udp);
  config.floods[HG_FLOOD_FRAGMENTS] = static_cast<__u8>(floods.fragments);
  config.floods[HG_FLOOD_LIMIT] = static_cast<__u8>(floods.limit);
}

}  // namespace

std::uint64_t name_hash(std::string_view name) { return XXH64(name.data(), name.size(), 0) | 1; }

EdgePlan::EdgePlan(PolicyPtr policy, Warnings& warnings, const DataFileReader& read,
                   std::shared_ptr<const NetworkTable> networks)
    : compiled_(std::make_unique<CompiledPlan>()) {
  CompiledPlan& plan = *compiled_;
  plan.policy = std::move(policy);
  plan.networks =
      networks
          ? std::move(networks)
          : std::make_shared<const NetworkTable>(load_networks(plan.policy->edge.networks, read));
  plan.sources = resolve_sources(plan.policy->edge, *plan.networks, read, warnings);
  compile_matching(plan);
  compile_classes(plan);
  compile_geo(plan);
  compile_limits(plan);
  compile_floods(plan.policy->edge.floods, plan.config);
  plan.config.last_offset = plan.tables.end();
}

EdgePlan::~EdgePlan() = default;

const Policy& EdgePlan::policy() const { return *compiled_->policy; }

const std::vector<NetworkFile>& EdgePlan::network_files() const {
  return compiled_->networks->files;
}

std::shared_ptr<const NetworkTable> EdgePlan::networks() const { return compiled_->networks; }

const SourceSets& EdgePlan::sources() const { return compiled_->sources; }

Explanation EdgePlan::explain(const Probe& probe) const {
  const CompiledPlan& plan = *compiled_;
  Explanation explanation{.origin = plan.networks->lookup(unmap_nat64(probe.source))};
  const auto& names = plan.networks->asn_names;
  if (const auto name = names.find(explanation.origin.asn); name != names.end())
    explanation.asn_name = name->second;

  if (plan.sources.allow.contains(probe.source)) {
    explanation.verdict = "allow";
  } else if (plan.sources.deny.contains(probe.source)) {
    explanation.verdict = "deny";
  } else {
    explanation.rule = first_rule_for(plan, probe);
    explanation.verdict = explanation.rule != nullptr ? "limit" : "pass";
  }
  return explanation;
}

}  // namespace headgate
