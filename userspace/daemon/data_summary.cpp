#include "daemon/data_summary.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "geo/list_growth.hpp"

namespace headgate {
namespace {

constexpr const char* kSuspectDataRemedy =
    "replace it if it was cut short, or accept it with `headgate reload`";

void refuse_shrunken_list(const std::filesystem::path& file, const ListSummary& before,
                          const ListSummary& after) {
  // A shorter one is kept by hand, with an editor that may well leave out the last line's end.
  constexpr std::size_t kEntriesOfAFeed = 10;
  if (after.entries >= before.entries) return;
  if (after.entries == 0) throw InputError({file}, "the list is now empty", kSuspectDataRemedy);
  if (before.entries >= kEntriesOfAFeed && after.ends_within_line && !before.ends_within_line) {
    throw InputError({file},
                     fmt::format("the list now ends within a line, after {} of its {} entries",
                                 after.entries, before.entries),
                     kSuspectDataRemedy);
  }
}

}  // namespace

DataSummary summarize(const LoadedPolicy& loaded, const EdgePlan* plan) {
  const Policy& policy = *loaded.policy;
  DataSummary summary{
      .lists = {{"clients.proxies", policy.clients.proxies}, {"api.allow", policy.api.allow}},
      .list_files = loaded.named.lists,
      .networks = plan != nullptr ? plan->networks() : std::make_shared<const NetworkTable>()};
  if (plan == nullptr) return summary;
  const SourceSets& sources = plan->sources();
  summary.lists["edge.allow"] = sources.allow;
  summary.lists["edge.deny"] = sources.deny;
  for (std::size_t i = 0; i < sources.from.size(); ++i)
    summary.lists["the rule " + policy.edge.rules[i].name] = sources.from[i];
  summary.list_files.insert(sources.files.begin(), sources.files.end());
  return summary;
}

void refuse_suspect_change(const DataSummary& before, const DataSummary& after,
                           const std::filesystem::path& changed) {
  for (const auto& [name, list] : after.lists) {
    // Trusting one's own networks is routine. Denying them cuts the host off.
    const AddressSet harmless = name == "edge.deny" ? AddressSet() : internal_addresses();
    if (const auto growth = vast_growth(before.lists.at(name), list, harmless)) {
      throw InputError({changed}, fmt::format("{} would suddenly grow by {}", name, *growth),
                       kSuspectDataRemedy);
    }
  }
  for (const auto& [file, list] : after.list_files)
    refuse_shrunken_list(file, before.list_files.at(file), list);
  const std::vector<NetworkFile>& old_tables = before.networks->files;
  for (const NetworkFile& table : after.networks->files) {
    const auto old = std::ranges::find(old_tables, table.path, &NetworkFile::path);
    if (old == old_tables.end() || table.ranges >= old->ranges / 2) continue;
    throw InputError(
        {table.path},
        fmt::format("the file has shrunk from {} ranges to {}", old->ranges, table.ranges),
        kSuspectDataRemedy);
  }
}

}  // namespace headgate
