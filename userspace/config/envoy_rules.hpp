#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "model/envoy_call.hpp"
#include "model/limit.hpp"

namespace headgate {

// A domain in the files of envoyproxy/ratelimit, or one of its descriptors.
struct EnvoyRule {
  std::string selector;  // "KEY", or "KEY_VALUE", as that service joins and compares them
  std::string path;      // the domain and the selectors down to this one, joined by dots

  std::optional<EnvoyRate> rate;
  bool unlimited = false;
  std::string name;
  std::vector<std::string> replaces;
  Limit reported;  // as logs and `usage` show it; a domain has only a name
  bool shadow_mode = false;
  bool quota_mode = false;
  bool share_threshold = false;
  bool detailed_metric = false;
  bool value_to_metric = false;
  json::object metadata;

  std::vector<EnvoyRule> children;
  // Positions among the children.
  std::map<std::string, std::size_t, std::less<>> by_selector;
  std::vector<std::size_t> wildcards;
};

inline Limit reported_limit(EnvoyRate rate, std::string name) {
  return {.name = std::move(name),
          .algorithm = Algorithm::kFixedWindow,
          .count = rate.requests_per_unit,
          .burst = rate.requests_per_unit,
          .period = {.length = std::chrono::seconds(seconds_of(rate.unit))}};
}

// That service's environment variables, as far as they change an answer.
struct EnvoyOptions {
  bool shadow_mode = false;
  bool quota_mode = false;
  bool dynamic_metadata = false;  // also when no rule adds to it
  bool response_headers = false;
  bool merge_domains = false;
  float near_limit_ratio = 0.8F;
};

struct EnvoyRules {
  std::map<std::string, EnvoyRule, std::less<>> domains;
  EnvoyOptions options;
};

}  // namespace headgate
