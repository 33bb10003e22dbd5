#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/policy.hpp"
#include "edge/compile/source_sets.hpp"
#include "geo/network_table.hpp"

namespace headgate {

struct CompiledPlan;

// A packet to ask about. With a port or `syn` and no protocol it is TCP.
struct Probe {
  Address source;
  Protocol protocol = Protocol::kAny;
  std::optional<std::uint16_t> port;
  bool syn = false;
};

struct Explanation {
  Origin origin;
  std::string asn_name;
  std::string verdict;             // "allow", "deny", "limit" (a rule applies) or "pass"
  const EdgeRule* rule = nullptr;  // in the plan's policy
};

// A policy and its data files, compiled into the tables that the XDP program reads. It needs no
// privileges, so `validate` and `explain` see exactly what `run` would load.
class EdgePlan {
 public:
  // `networks` saves reading edge.networks again, if they have not changed. Throws InputError.
  EdgePlan(PolicyPtr policy, Warnings& warnings, const DataFileReader& read = read_from_disk,
           std::shared_ptr<const NetworkTable> networks = nullptr);
  ~EdgePlan();

  [[nodiscard]] const Policy& policy() const;
  [[nodiscard]] const std::vector<NetworkFile>& network_files() const;
  [[nodiscard]] std::shared_ptr<const NetworkTable> networks() const;
  [[nodiscard]] const SourceSets& sources() const;
  [[nodiscard]] Explanation explain(const Probe& probe) const;
  [[nodiscard]] const CompiledPlan& compiled() const { return *compiled_; }

 private:
  std::unique_ptr<CompiledPlan> compiled_;
};

}  // namespace headgate
