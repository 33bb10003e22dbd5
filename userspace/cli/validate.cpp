#include <fmt/format.h>

#include <optional>

#include "api/api.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "config/envoy_rules.hpp"
#include "config/load_policy.hpp"
#include "config/store_places.hpp"
#include "daemon/data_summary.hpp"
#include "daemon/privileges.hpp"
#include "edge/attach/interface.hpp"
#include "edge/compile/plan.hpp"
#include "geo/parser_process.hpp"

namespace headgate::cli {
namespace {

// A missing one is only a warning, since the file may be meant for another host.
void check_interfaces(const EdgePolicy& policy, Warnings& warnings) {
  for (const std::string& name : policy.interfaces) {
    if (const auto interface = find_interface(name)) {
      require_traffic_meets_xdp(*interface);
      carries_bare_ip(*interface);
    } else {
      const InputError unknown = unknown_interface(name);
      warnings.push_back(fmt::format("{}, so the daemon will not be ready until it appears; {}",
                                     unknown.message(), unknown.hint()));
    }
  }
}

}  // namespace

void validate(const Invocation& invocation) {
  const auto& config = invocation.paths.config;
  isolate_parsers(drop_privileges);
  LoadedPolicy loaded = load_policy({config, invocation.values("interface")});
  const Policy& policy = *loaded.policy;
  validate_api(policy.api);
  check_interfaces(policy.edge, loaded.warnings);
  if (loaded.file_is_empty) {
    loaded.warnings.emplace_back(
        "the file has no settings, and the daemon will not take it in place of one that had; "
        "write {} if the built-in configuration is meant");
  }
  std::optional<EdgePlan> plan;
  if (policy.edge.configured) plan.emplace(loaded.policy, loaded.warnings);
  const DataSummary data = summarize(loaded, plan ? &*plan : nullptr);
  std::size_t ranges = 0;
  for (const NetworkFile& file : data.networks->files) ranges += file.ranges;
  for (const auto& [file, list] : data.list_files) {
    if (list.entries > 0) continue;
    loaded.warnings.push_back(fmt::format(
        "{} is empty, and a daemon that has had entries from it keeps them until `headgate reload`",
        printable(file.native())));
  }

  std::vector<std::string> domains;
  if (policy.api.envoy_rules) {
    for (const auto& domain : policy.api.envoy_rules->domains)
      domains.push_back(printable(domain.first));
  }

  const json::value result{
      {"valid", true},
      {"config", text_or_null(config.value_or("").native())},
      {"edge_rules", policy.edge.rules.size()},
      {"network_ranges", ranges},
      {"tiers", policy.tiers.size()},
      {"routes", policy.routes.size()},
      {"envoy_domains", json::array(domains.begin(), domains.end())},
      {"store",
       {{"kind", place_of_counters(policy.store)}, {"keys_kind", place_of_keys(policy.store)}}},
      {"warnings", json::array(loaded.warnings.begin(), loaded.warnings.end())}};
  invocation.report(result, [&] {
    fmt::print("{} is valid (edge rules: {}, network ranges: {}, tiers: {}, routes: {})\n",
               config ? config->native() : "The built-in configuration", policy.edge.rules.size(),
               ranges, policy.tiers.size(), policy.routes.size());
    if (!domains.empty()) fmt::print("Envoy's domains: {}\n", fmt::join(domains, ", "));
    fmt::print("It keeps {}.\n",
               describe_places(place_of_counters(policy.store), place_of_keys(policy.store)));
  });
}

}  // namespace headgate::cli
