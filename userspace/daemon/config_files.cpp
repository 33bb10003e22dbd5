#include "daemon/config_files.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "api/api.hpp"
#include "base/text.hpp"
#include "config/file_tree.hpp"
#include "daemon/logging.hpp"

namespace headgate {
namespace {

// An empty copy under this name records that the configuration file had settings. The file itself
// is not copied, since it may hold a password.
std::filesystem::path settings_marker(const std::filesystem::path& config) {
  return "settings:" + std::filesystem::absolute(config).native();
}

// Nothing if it cannot be read. A pipe is not even opened, since that would wait for a writer.
std::optional<DataFile> peek_at(const std::filesystem::path& file) {
  try {
    if (is_regular_file(file)) return read_from_disk(file);
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::optional<DataFile> peek_at_tree(const std::filesystem::path& root) {
  try {
    if (is_other(root)) return std::nullopt;
    return DataFile{config::pack_file_tree(root)};
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// Whether the policy is made from its bytes. The other files are the edge's.
bool is_of_policy(const std::filesystem::path& file, const NamedFiles& named) {
  return named.credentials.contains(file) || named.lists.contains(file) ||
         named.envoy_rules.contains(file);
}

// The files that are good or bad only together: a certificate and its key.
std::vector<PathSet> group_files(const PathSet& changed, const NamedFiles& named) {
  std::vector<PathSet> groups;
  PathSet server_identity;
  PathSet client_identity;
  for (const auto& file : changed) {
    const auto found = named.credentials.find(file);
    const std::string key = found != named.credentials.end() ? found->second : "";
    if (key == "certificate" || key == "key") {
      server_identity.insert(file);
    } else if (key == "cert_file" || key == "key_file") {
      client_identity.insert(file);
    } else {
      groups.push_back({file});
    }
  }
  for (const PathSet& identity : {server_identity, client_identity})
    if (!identity.empty()) groups.push_back(identity);
  return groups;
}

// The configuration with as many of the changed groups as are good; nothing if none is. `trial`
// reads one in which, of the changed files, only those that it is given come from the disk.
template <typename Trial>
std::optional<Configuration> take_good_changes(const std::vector<PathSet>& groups,
                                               const DataSummary& before, const Trial& trial,
                                               RefusedFiles& refused) {
  std::optional<Configuration> best;
  // Returns why not; empty if the files are good.
  const auto attempt = [&](const PathSet& files, const std::filesystem::path& blamed) {
    try {
      for (std::error_code missing; const auto& file : files) {
        if (is_other(file, missing))
          throw InputError({file}, "this is not a regular file", "name the file with the data");
      }
      Configuration candidate = trial(files);
      refuse_suspect_change(before, candidate.summary, blamed);
      best = std::move(candidate);
      return std::string();
    } catch (const InputError& error) {
      return std::string(error.what());
    }
  };
  PathSet all;
  for (const PathSet& group : groups) all.insert(group.begin(), group.end());
  if (groups.size() > 1 && attempt(all, *all.begin()).empty()) return best;

  PathSet taken;
  for (const PathSet& group : groups) {
    PathSet files = taken;
    files.insert(group.begin(), group.end());
    const std::string report = attempt(files, *group.begin());
    if (report.empty()) {
      taken = std::move(files);
    } else {
      for (const auto& file : group) refused[file] = report;
    }
  }
  return best;
}

}  // namespace

ConfigFiles::ConfigFiles(PolicySource source, const std::filesystem::path& state_dir)
    : source_(std::move(source)), last_good_(state_dir) {}

Configuration ConfigFiles::load() const {
  Configuration configuration = loaded_ ? read({}, {}) : read_at_start();
  refuse_emptied_file(configuration.loaded);
  return configuration;
}

void ConfigFiles::commit(Configuration configuration, Warnings& warnings) {
  for (const auto& [file, report] : std::exchange(refused_, configuration.refused)) {
    if (configuration.data_files.contains(file)) {
      warnings.push_back(fmt::format("{} had been refused, and is now in force as it is",
                                     printable(file.native())));
    }
  }
  for (const auto& [file, report] : refused_) {
    envoy_rule_loads_.refused += configuration.loaded.named.envoy_rules.count(file);
    warnings.push_back(
        fmt::format("{}\nStarting on the last good copy of {}.", report, printable(file.native())));
  }
  const LoadedPolicy& loaded = configuration.loaded;
  PathSet watched = configuration.data_files;
  for (const auto& [file, key] : loaded.named.credentials) watched.insert(file);
  watch_.watch_only(watched);

  PathSet copies = configuration.data_files;
  if (source_.path && !loaded.file_is_empty) {
    copies.insert(settings_marker(*source_.path));
    configuration.from_disk.try_emplace(settings_marker(*source_.path));
  }
  keep(std::move(configuration), warnings);
  last_good_.forget_all_but(copies);
}

void ConfigFiles::follow_changes(const std::function<void(Configuration&)>& enforce) {
  PathSet changed = watch_.poll();
  for (const auto& file : changed)
    if (refused_.contains(file) && !differs_from_in_force(file)) refused_.erase(file);
  std::erase_if(changed, [&](const auto& file) { return !differs_from_in_force(file); });
  if (changed.empty()) return;
  // What was refused may fit now: a new certificate, for one, once its key has followed.
  for (const auto& [file, report] : refused_)
    if (watch_.is_still(file)) changed.insert(file);

  RefusedFiles refused;
  auto next = take_good_changes(
      group_files(changed, loaded_->named), summary_,
      [this](const PathSet& from_disk) { return read_in_force_but(from_disk); }, refused);
  try {
    if (next) {
      enforce(*next);
      for (const auto& file : next->data_files) watch_.add(file);
      Warnings warnings = next->loaded.warnings;
      std::erase_if(warnings, [&](const std::string& warning) {
        return std::ranges::count(loaded_->warnings, warning) != 0;
      });
      keep(std::move(*next), warnings);
      log_warnings(warnings);
    }
  } catch (const std::exception& error) {
    for (const auto& file : changed) refused.emplace(file, error.what());
  }
  for (const auto& file : changed) {
    if (refused.contains(file)) continue;
    refused_.erase(file);
    spdlog::info("loaded file={}", quote(file.native()));
  }
  note_refusals(refused);
}

// `substitutes` stand for the policy's small files, and the last good copies for the edge's files
// in `last_good`. All others come from the disk.
Configuration ConfigFiles::read(const PolicyFiles& substitutes, const PathSet& last_good,
                                const DataSummary* unchanged_tables) const {
  Configuration result{.loaded = load_policy_with(source_, substitutes)};
  LoadedPolicy& loaded = result.loaded;
  validate_api(loaded.policy->api);
  const auto read_data = [&](const std::filesystem::path& file) {
    result.data_files.insert(file);
    if (auto copy = last_good.contains(file) ? last_good_.read(file) : std::nullopt) return *copy;
    if (!result.from_disk.contains(file)) result.from_disk[file] = read_from_disk(file);
    return result.from_disk[file];
  };
  if (const EdgePolicy& edge = loaded.policy->edge; edge.configured) {
    const bool reuse =
        unchanged_tables != nullptr && edge.networks == loaded_->policy->edge.networks;
    result.plan = std::make_unique<EdgePlan>(loaded.policy, loaded.warnings, read_data,
                                             reuse ? unchanged_tables->networks : nullptr);
  }
  PathSet copied = loaded.named.envoy_rules;
  for (const auto& [file, list] : loaded.named.lists) copied.insert(file);
  for (const auto& file : copied) {
    result.data_files.insert(file);
    if (!substitutes.contains(file))
      result.from_disk.try_emplace(file, DataFile{loaded.files.at(file)});
  }
  result.summary = summarize(loaded, result.plan.get());
  return result;
}

Configuration ConfigFiles::read_at_start() const {
  PolicyFiles copies;  // of the files that have changed since the daemon last ran
  for (const auto& file : last_good_.originals()) {
    std::error_code missing;
    if (file.is_relative() || is_other(file, missing)) continue;
    auto copy = last_good_.read(file);
    const auto current = peek_at(file);
    if (copy && (!current || current->bytes != copy->bytes)) copies[file] = std::move(copy->bytes);
  }
  if (copies.empty()) return read({}, {});

  const auto trial = [&](const PathSet& from_disk) {
    PolicyFiles substitutes;
    PathSet last_good;
    for (const auto& [file, bytes] : copies) {
      if (from_disk.contains(file)) continue;
      substitutes[file] = bytes;
      last_good.insert(file);
    }
    return read(substitutes, last_good);
  };
  std::optional<Configuration> as_last_run;
  try {
    as_last_run = trial({});
  } catch (const InputError& with_copies) {
    // The configuration may have changed too, so that a copy no longer suits it.
    try {
      return read({}, {});
    } catch (const InputError&) {
      throw with_copies;
    }
  }
  PathSet changed;
  for (const auto& file : as_last_run->data_files)
    if (copies.contains(file)) changed.insert(file);
  RefusedFiles refused;
  auto best = take_good_changes(group_files(changed, {}), as_last_run->summary, trial, refused);
  Configuration result = std::move(best ? *best : *as_last_run);
  result.refused = std::move(refused);
  return result;
}

Configuration ConfigFiles::read_in_force_but(const PathSet& from_disk) const {
  PolicyFiles substitutes = loaded_->files;
  PathSet last_good = data_files_;
  bool has_table = false;
  for (const auto& file : from_disk) {
    const bool of_policy = is_of_policy(file, loaded_->named);
    if (of_policy) substitutes.erase(file);
    has_table = has_table || (!of_policy && !summary_.list_files.contains(file));
    last_good.erase(file);
  }
  return read(substitutes, last_good, has_table ? nullptr : &summary_);
}

bool ConfigFiles::differs_from_in_force(const std::filesystem::path& file) const {
  const auto current =
      loaded_->named.envoy_rules.contains(file) ? peek_at_tree(file) : peek_at(file);
  if (!current) return true;
  if (is_of_policy(file, loaded_->named)) return current->bytes != loaded_->files.at(file);
  const auto copy = last_good_.read(file);
  // A table's age is that of its file, so one that was fetched again counts as new.
  return !copy || current->bytes != copy->bytes ||
         (!summary_.list_files.contains(file) && current->modified_at != copy->modified_at);
}

void ConfigFiles::refuse_emptied_file(const LoadedPolicy& loaded) const {
  if (!loaded.file_is_empty || !source_.path) return;
  if (loaded_ ? loaded_->file_is_empty : !last_good_.read(settings_marker(*source_.path))) return;
  throw InputError({*source_.path}, "the file is empty, or has only comments, and it had settings",
                   "restore it, or write {} in it if the built-in configuration is meant");
}

void ConfigFiles::keep(Configuration configuration, Warnings& warnings) {
  const auto was_read = [&](const auto& root) { return configuration.from_disk.contains(root); };
  if (std::ranges::any_of(configuration.loaded.named.envoy_rules, was_read))
    ++envoy_rule_loads_.applied;
  for (auto& [file, content] : configuration.from_disk)
    last_good_.keep(file, std::move(content), warnings);
  // Tables that were not read again are still in force.
  if (configuration.summary.networks != summary_.networks) data_files_.clear();
  data_files_.merge(configuration.data_files);
  loaded_ = std::move(configuration.loaded);
  summary_ = std::move(configuration.summary);
}

void ConfigFiles::note_refusals(const RefusedFiles& refused) {
  for (const auto& [file, report] : refused) {
    if (std::exchange(refused_[file], report) == report) continue;
    envoy_rule_loads_.refused += loaded_->named.envoy_rules.count(file);
    spdlog::error("{}\nNothing changed: the previous data of {} is still in force.", report,
                  printable(file.native()));
  }
}

}  // namespace headgate
