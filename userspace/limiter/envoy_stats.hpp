#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/time.hpp"

// What envoyproxy/ratelimit counts, so that its dashboards go on working.
namespace headgate {

// Names that hold a client's text are bounded by these. The rest counts under the rule's own.
inline constexpr std::size_t kMaxMetricNameBytes = 512;
inline constexpr std::size_t kMaxMetricNames = 5000;

struct EnvoyHits {
  std::uint64_t total_hits = 0;
  std::uint64_t over_limit = 0;
  std::uint64_t near_limit = 0;
  std::uint64_t within_limit = 0;
  std::uint64_t shadow_mode = 0;

  // Of `hits` that brought a counter to `used`.
  static EnvoyHits of(std::int64_t hits, std::int64_t used, std::int64_t limit, float near_ratio,
                      bool shadow);
  void add(const EnvoyHits& other);
};

struct EnvoyCounts {
  static constexpr auto kDurationBoundsMs =
      std::to_array<std::int64_t>({5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10'000});

  std::unordered_map<std::string, EnvoyHits> by_name;
  std::array<std::uint64_t, kDurationBoundsMs.size() + 1> calls_by_duration{};
  Micros total_duration{};
  std::uint64_t service_errors = 0;
  std::uint64_t store_errors = 0;
};

// One thread's counts. Any thread may call.
class EnvoyStats {
 public:
  void count_hits(const std::string& name, const std::string& name_of_rule, const EnvoyHits& hits);
  void count_call(Micros took);
  void count_service_error();
  void count_store_error();

  void add_to(EnvoyCounts& sums) const;

 private:
  mutable std::mutex mutex_;
  EnvoyCounts counts_;
};

}  // namespace headgate
