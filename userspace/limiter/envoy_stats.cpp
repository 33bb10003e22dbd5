#include "limiter/envoy_stats.hpp"

#include <algorithm>
#include <functional>

namespace headgate {

EnvoyHits EnvoyHits::of(std::int64_t hits, std::int64_t used, std::int64_t limit, float near_ratio,
                        bool shadow) {
  const auto hits_above = [&](std::int64_t level) {
    return static_cast<std::uint64_t>(std::clamp<std::int64_t>(used - level, 0, hits));
  };
  // In single precision, as there.
  const auto near = static_cast<std::int64_t>(static_cast<float>(limit) * near_ratio);
  const std::uint64_t over = hits_above(limit);
  return {.total_hits = static_cast<std::uint64_t>(hits),
          .over_limit = over,
          .near_limit = hits_above(std::min(near, limit)) - over,
          .within_limit = static_cast<std::uint64_t>(used <= limit ? hits : 0),
          .shadow_mode = shadow ? over : 0};
}

void EnvoyHits::add(const EnvoyHits& other) {
  total_hits += other.total_hits;
  over_limit += other.over_limit;
  near_limit += other.near_limit;
  within_limit += other.within_limit;
  shadow_mode += other.shadow_mode;
}

void EnvoyStats::count_hits(const std::string& name, const std::string& name_of_rule,
                            const EnvoyHits& hits) {
  const std::scoped_lock lock(mutex_);
  auto& by_name = counts_.by_name;
  if (const auto found = by_name.find(name); found != by_name.end()) return found->second.add(hits);
  const bool has_room = by_name.size() < kMaxMetricNames && name.size() <= kMaxMetricNameBytes;
  by_name[has_room ? name : name_of_rule].add(hits);
}

void EnvoyStats::count_call(Micros took) {
  const auto& bounds = EnvoyCounts::kDurationBoundsMs;
  const auto took_ms = std::chrono::ceil<std::chrono::milliseconds>(took).count();
  const std::scoped_lock lock(mutex_);
  ++counts_.calls_by_duration[std::ranges::lower_bound(bounds, took_ms) - bounds.begin()];
  counts_.total_duration += took;
}

void EnvoyStats::count_service_error() {
  const std::scoped_lock lock(mutex_);
  ++counts_.service_errors;
}

void EnvoyStats::count_store_error() {
  const std::scoped_lock lock(mutex_);
  ++counts_.store_errors;
}

void EnvoyStats::add_to(EnvoyCounts& sums) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, hits] : counts_.by_name) sums.by_name[name].add(hits);
  std::ranges::transform(sums.calls_by_duration, counts_.calls_by_duration,
                         sums.calls_by_duration.begin(), std::plus());
  sums.total_duration += counts_.total_duration;
  sums.service_errors += counts_.service_errors;
  sums.store_errors += counts_.store_errors;
}

}  // namespace headgate
