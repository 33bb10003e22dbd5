#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "config/edge_policy.hpp"
#include "net/address_set.hpp"

namespace headgate {

// A policy's lists with their files read, and their ASNs and countries turned into addresses.
struct SourceSets {
  AddressSet allow;
  AddressSet deny;
  std::vector<AddressSet> from;  // for each rule; without proxies and tiers
  std::map<std::filesystem::path, ListSummary> files;
};

// Warns of entries and limits that `networks` cannot serve, and of denying a gateway. Throws
// InputError.
SourceSets resolve_sources(const EdgePolicy& policy, const NetworkTable& networks,
                           const DataFileReader& read, Warnings& warnings);

}  // namespace headgate
