#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "config/policy.hpp"
#include "edge/compile/source_sets.hpp"
#include "edge/compile/table_image.hpp"
#include "geo/network_table.hpp"
#include "headgate/config.h"

namespace headgate {

// Where every bucket of a policy lives, and what its timestamp means.
struct BucketLayout {
  hg_bucket_map_header header{};  // without its secret
  std::vector<std::uint32_t> asns;
};

struct CompiledPlan {
  PolicyPtr policy;
  std::shared_ptr<const NetworkTable> networks;
  SourceSets sources;

  hg_config config{};  // without what depends on the pinned state or on the interface
  TableImage tables;
  std::map<std::uint64_t, std::uint64_t> rules_of_tier;  // by name_hash()
  BucketLayout buckets;
};

// Stands for a name in the pinned state, so it must never change. Never 0.
std::uint64_t name_hash(std::string_view name);

// A letter followed by a letter or a digit.
inline constexpr std::uint32_t kCountryCodes = 26 * 36;

// From 1; 0 if unknown.
std::uint32_t country_number(Country country);

// The steps of compiling, in their order. All throw InputError.
void compile_matching(CompiledPlan& plan);
void compile_classes(CompiledPlan& plan);
void compile_geo(CompiledPlan& plan);
void compile_limits(CompiledPlan& plan);

// Whether it has a limit that several sources share and that can drop some of their packets.
bool has_shared_limit(const EdgeRule& rule);
bool has_limit_per(const EdgePolicy& policy, EdgePer per);

}  // namespace headgate
