#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "config/load_policy.hpp"
#include "edge/compile/plan.hpp"

namespace headgate {

// What one reading of a configuration's lists and tables came to.
struct DataSummary {
  std::map<std::string, AddressSet> lists;  // by a name for messages, such as "edge.deny"
  std::map<std::filesystem::path, ListSummary> list_files;
  std::shared_ptr<const NetworkTable> networks;  // never null
};

// There is no plan when the policy says nothing of the edge.
DataSummary summarize(const LoadedPolicy& loaded, const EdgePlan* plan);

// A file that was cut short or swapped for another may still be valid, so that only its effect
// gives it away. Throws InputError, which blames `changed`, if the data has shrunk or grown
// suspiciously.
void refuse_suspect_change(const DataSummary& before, const DataSummary& after,
                           const std::filesystem::path& changed);

}  // namespace headgate
