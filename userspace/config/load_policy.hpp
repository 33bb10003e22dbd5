#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/input_error.hpp"
#include "config/policy.hpp"

namespace headgate {

// The bytes behind a policy, by path: the configuration and the small files that it names (lists
// of proxies and allowed callers, the token, the certificates, the password). The privileged
// process reads them and the one that serves requests parses the same bytes, so both always hold
// one policy and the second needs no access to the files.
using PolicyFiles = std::map<std::string, std::string>;

struct PolicySource {
  std::optional<std::filesystem::path> path;  // absent: the built-in default
  std::vector<std::string> interfaces;        // when not empty, these replace edge.interfaces
};

// What those small files are for.
struct NamedFiles {
  std::map<std::filesystem::path, ListSummary> lists;
  std::map<std::filesystem::path, std::string> credentials;  // with the key that names each
  std::map<std::filesystem::path, Instant> certificates;     // with the end of their validity
  std::set<std::filesystem::path> envoy_rules;  // files and folders, each packed as one file
};

struct LoadedPolicy {
  PolicyPtr policy;
  PolicyFiles files;
  Warnings warnings;
  NamedFiles named;
  bool file_is_empty = false;  // there is a configuration file, with nothing but comments in it
};

// All throw InputError.
LoadedPolicy load_policy(const PolicySource& source);
LoadedPolicy load_policy(const PolicySource& source, const PolicyFiles& already_read);
// Reads from the disk only the files that have no substitute.
LoadedPolicy load_policy_with(const PolicySource& source, const PolicyFiles& substitutes);
// Relative paths start at `folder`.
LoadedPolicy parse_policy(std::string_view yaml, const std::filesystem::path& folder = ".");

}  // namespace headgate
