#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/envoy_rules.hpp"
#include "model/envoy_call.hpp"

namespace headgate {

inline constexpr std::string_view kEnvoySubjectPrefix = "envoy:";
inline constexpr std::string_view kRemoteAddressKey = "remote_address";

// Where a descriptor leads in the rules of its domain. One object serves call after call without
// allocating.
class EnvoyMatch {
 public:
  // At each level: the exact value, else the first wildcard, else the key alone, with no way back.
  // A descriptor that has a limit of its own meets no rule.
  void find(const EnvoyRule& domain, const EnvoyDescriptor& descriptor);
  // For a subject as the operator writes it: "envoy:DOMAIN,KEY=VALUE,...". Throws RequestError.
  void find_subject(const EnvoyRules* rules, std::string_view written);

  // The one at the depth of the last entry; null if there is none, or it has no rate_limit.
  const EnvoyRule* rule = nullptr;
  // Names the counter. It is stored, so it is the same on every host and in every release.
  std::string subject;
  // That service's name for the statistics, before it is made fit for statsd.
  std::string metric_name;
  // The value of remote_address, if the counter is that address's alone.
  std::string_view own_address;

 private:
  enum class By : std::uint8_t { kValue, kWildcard, kKey };
  struct Step {
    const EnvoyRule* rule;
    By by;
  };

  void walk(const EnvoyRule& domain, const EnvoyDescriptor& descriptor);
  void name_counter(const EnvoyRule& domain, const EnvoyDescriptor& descriptor, bool has_digests);
  void name_metric(const EnvoyRule& domain, const EnvoyDescriptor& descriptor);
  [[nodiscard]] bool is_shared(std::size_t level) const;

  std::vector<Step> steps_;  // one for each entry, or none
  std::string selector_;
};

}  // namespace headgate
