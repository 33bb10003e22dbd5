#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "config/context.hpp"

namespace headgate::config {

// Whose list of limits it is.
struct Scope {
  enum class Kind : std::uint8_t { kApi, kTier, kRoute, kBans };
  Kind kind = Kind::kApi;
  std::string name;
  bool meets_tiers = true;  // false for a route with tier_limits: false
};

// Reads the limits outside the edge. No two that can apply to one request share a counter or a
// name.
class LimitReader {
 public:
  LimitReader(const Context& context, OnFailure on_failure, const StatusSet& refund)
      : context_(context), on_failure_(on_failure), refund_(refund) {}

  std::vector<Limit> read(const Value& list, const Scope& scope);

  // Comes last, so that a generated name never takes one that the file gives.
  void name_the_unnamed(Policy& policy);

 private:
  struct Claim {
    Scope scope;
    std::vector<std::string> tiers;
  };

  [[nodiscard]] Limit read_one(const Value& value, const Scope& scope) const;
  // False if a limit that this one can meet has the name.
  bool claim(const std::string& name, const Limit& limit, const Scope& scope);

  const Context& context_;
  OnFailure on_failure_;
  StatusSet refund_;
  std::map<std::string, std::vector<Claim>> claims_;
};

// A limit from a rate alone, with its default algorithm.
Limit read_rate(const Value& value);

// `limit.name` is the configured name, or empty.
std::uint64_t counter_id(const Limit& limit, const Scope& scope);

StatusSet read_statuses(const Value& list);

}  // namespace headgate::config
