#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/input_error.hpp"
#include "config/policy.hpp"
#include "counters/carried_use.hpp"

// Counters go by names, so a configuration is compared with the one before it to find the quotas
// that only have another name.
namespace headgate {

// A quota of a configuration. All but `key` serve only to compare two.
struct NamedQuota {
  QuotaKey key;
  std::string name;
  std::string place;       // "route NAME", "tier NAME" or "api.limits"
  std::string conditions;  // what its route matches, or else the kind of its place
  std::string tiers;
  std::string counts;  // its `per` and unit
  std::string method;  // its algorithm and period
  std::int64_t count = 0;
  Micros longest_use{};  // for which a charge can weigh on it
};

// What is remembered of a configuration, as docs/internals/formats.md describes it.
struct CounterNames {
  std::vector<NamedQuota> quotas;
  std::vector<std::string> edge_rules;
  std::vector<QuotaRename> renames;  // of quotas that may still have use under an old name

  static CounterNames of(const Policy& policy);
  // Nothing unless to_json() wrote it.
  static std::optional<CounterNames> from_json(std::string_view text);
  [[nodiscard]] std::string to_json() const;

  // Adds the renames that lead here from `before`, which other hosts may go on using for the
  // `rollout`; each puts off the switches that lie ahead. Returns a warning for each new quota that
  // may be a renamed one, and starts empty.
  Warnings find_renames_since(const CounterNames& before, Instant now, Micros rollout = {});
  // Those whose switch lies ahead, with its time if that is later.
  void take_up_renames_of(const CounterNames& fleets, Instant now);
  [[nodiscard]] Warnings warn_of_edge_rules_since(const CounterNames& before) const;

 private:
  void add_rename(QuotaRename rename, Instant now);
  void add_renames_to(QuotaRename rename, const CounterNames& before, Instant now);
  void put_off_switches(Instant to, Instant now);
};

}  // namespace headgate
