#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/data_summary.hpp"
#include "daemon/edge_report.hpp"
#include "daemon/file_watch.hpp"
#include "daemon/last_good_files.hpp"

namespace headgate {

using RefusedFiles = std::map<std::filesystem::path, std::string>;  // with the report of each

// A configuration with all its data, ready to be put in force.
struct Configuration {
  LoadedPolicy loaded;
  std::unique_ptr<EdgePlan> plan;  // null when the policy says nothing of the edge
  DataSummary summary;
  PathSet data_files;                                   // its lists, tables and Envoy rules
  std::map<std::filesystem::path, DataFile> from_disk;  // those that are no last good copies
  RefusedFiles refused;
};

// The configuration file and the files that it names: which version of each is in force. Every
// named file is followed by itself, so a bad one holds up no other. Edits of the configuration file
// wait for a reload.
class ConfigFiles {
 public:
  ConfigFiles(PolicySource source, const std::filesystem::path& state_dir);

  // For a start, in which a bad or suspect list or table gives way to its last good copy, or for a
  // reload, which takes every file as it is. Changes nothing. Throws InputError.
  [[nodiscard]] Configuration load() const;
  // The result of load() is now in force.
  void commit(Configuration configuration, Warnings& warnings);

  // Twice a second. Passes `enforce` the configuration with the changed files that are good, if
  // there are any. If it throws, they count as refused.
  void follow_changes(const std::function<void(Configuration&)>& enforce);

  // Null before the first commit().
  [[nodiscard]] const LoadedPolicy* in_force() const { return loaded_ ? &*loaded_ : nullptr; }
  [[nodiscard]] const DataSummary& summary() const { return summary_; }
  [[nodiscard]] const RefusedFiles& refused() const { return refused_; }
  [[nodiscard]] EnvoyRuleLoads envoy_rule_loads() const { return envoy_rule_loads_; }

 private:
  [[nodiscard]] Configuration read(const PolicyFiles& substitutes, const PathSet& last_good,
                                   const DataSummary* unchanged_tables = nullptr) const;
  [[nodiscard]] Configuration read_at_start() const;
  [[nodiscard]] Configuration read_in_force_but(const PathSet& from_disk) const;
  [[nodiscard]] bool differs_from_in_force(const std::filesystem::path& file) const;
  void refuse_emptied_file(const LoadedPolicy& loaded) const;
  void keep(Configuration configuration, Warnings& warnings);
  void note_refusals(const RefusedFiles& refused);

  PolicySource source_;
  LastGoodFiles last_good_;
  FileWatch watch_;
  std::optional<LoadedPolicy> loaded_;
  DataSummary summary_;
  PathSet data_files_;
  RefusedFiles refused_;
  EnvoyRuleLoads envoy_rule_loads_;
};

}  // namespace headgate
