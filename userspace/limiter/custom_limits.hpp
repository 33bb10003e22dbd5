#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "config/policy.hpp"
#include "identity/caller_terms.hpp"
#include "model/limit.hpp"

namespace headgate {

// Those of all tiers, of api.limits and of all routes.
std::vector<const Limit*> limits_of_policy(const Policy& policy);

// A number of slots overrides only a concurrency limit, and a rate only the others.
inline bool is_of_same_kind(const LimitOverride& custom, const Limit& limit) {
  return (custom.period.length == Micros::zero()) == (limit.algorithm == Algorithm::kConcurrency);
}

// The period that the limit has under the override.
Period period_under(const LimitOverride& custom, const Limit& limit, Period period);

// The limits of one policy as customers' overrides, cycles and zones change them. Each keeps its
// counter, so use carries over. Callers with equal terms get the same object, which lets a store
// merge their charges. One thread at a time.
class CustomLimits {
 public:
  // `subject` is whom the limit counts. The result lives as long as this object and the policy.
  const Limit& of(const Limit& limit, const CallerTerms& terms, std::string_view subject) {
    return terms.changes_limits() ? customized(limit, terms, subject) : limit;
  }

  // Nothing is ever dropped, so the owner then starts a new one.
  [[nodiscard]] bool is_full() const { return limits_.size() >= kMostLimits; }

 private:
  static constexpr std::size_t kMostLimits = 50'000;
  // The policy's limit, and the count and period in its place.
  using Variant =
      std::tuple<const Limit*, std::int64_t, Micros, bool, const TimeZone*, std::uint8_t>;

  const Limit& customized(const Limit& limit, const CallerTerms& terms, std::string_view subject);
  const Limit& customized(const Limit&&, const CallerTerms&, std::string_view) = delete;

  std::map<Variant, Limit> limits_;
};

}  // namespace headgate
