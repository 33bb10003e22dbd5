#include "daemon/envoy_metrics.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <regex>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "daemon/exposition.hpp"

namespace headgate {
namespace {

// That service passes its names through statsd, where ":" and "|" are syntax and a dot parts the
// levels, but for those of an IPv4 address. The first three levels become the labels.
std::vector<std::string> levels_of(const std::string& written) {
  static const std::regex kIpv4(R"((\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3}))");
  std::string name = written;
  if (std::ranges::count(name, '.') > 3) name = std::regex_replace(name, kIpv4, "$1_$2_$3_$4");
  std::ranges::replace_if(name, [](char letter) { return letter == ':' || letter == '|'; }, '_');
  std::vector<std::string> levels(3);
  std::string_view rest = name;
  for (std::string& level : levels) level = printable(take_item(rest, "."));
  return levels;
}

void expose_hits(Exposition& out, const EnvoyCounts& counts) {
  std::map<std::vector<std::string>, EnvoyHits> series;
  for (const auto& [name, hits] : counts.by_name) series[levels_of(name)].add(hits);
  const auto expose = [&](const char* name, const char* help, std::uint64_t EnvoyHits::* count) {
    out.counter(name, help);
    for (const auto& [levels, hits] : series) {
      Exposition::Labels labels{{"domain", levels[0]}, {"key1", levels[1]}};
      if (!levels[2].empty()) labels.push_back({"key2", levels[2]});
      out.add(hits.*count, std::move(labels));
    }
  };
  expose("rate_limit_total_hits", "Hits on a rule.", &EnvoyHits::total_hits);
  expose("rate_limit_over_limit", "Hits above its limit.", &EnvoyHits::over_limit);
  expose("rate_limit_near_limit", "Hits near its limit.", &EnvoyHits::near_limit);
  expose("rate_limit_within_limit", "Hits that stayed within it.", &EnvoyHits::within_limit);
  expose("rate_limit_shadow_mode", "Hits above it that passed.", &EnvoyHits::shadow_mode);
}

void expose_calls(Exposition& out, const EnvoyCounts& counts) {
  const Exposition::Labels method{{"grpc_method", "ShouldRateLimit"}};
  auto& durations = out.histogram("response_time_seconds", "Time to answer a call.", method);
  durations.sample_sum = std::chrono::duration<double>(counts.total_duration).count();
  const auto& bounds_ms = EnvoyCounts::kDurationBoundsMs;
  for (std::size_t bucket = 0; bucket < counts.calls_by_duration.size(); ++bucket) {
    durations.sample_count += counts.calls_by_duration[bucket];
    durations.bucket.push_back(
        {durations.sample_count, bucket < bounds_ms.size()
                                     ? static_cast<double>(bounds_ms[bucket]) / 1000
                                     : std::numeric_limits<double>::infinity()});
  }
  const std::uint64_t calls = durations.sample_count;
  out.counter("total_requests", "Calls over gRPC.").add(calls, method);
  out.counter("should_rate_limit_error", "Calls that were invalid, or decided without Redis.")
      .add(counts.service_errors, {{"err_type", "service_error"}})
      .add(counts.store_errors, {{"err_type", "redis_error"}});
}

}  // namespace

std::string render_envoy_metrics(const EnvoyCounts& counts, const EnvoyRuleLoads& loads) {
  Exposition out("ratelimit_service_");
  expose_hits(out, counts);
  expose_calls(out, counts);
  out.counter("config_load_success", "Times that rules were loaded.").add(loads.applied);
  out.counter("config_load_error", "Times that changed rules were refused.").add(loads.refused);
  return out.text();
}

}  // namespace headgate
