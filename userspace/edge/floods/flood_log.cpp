#include "edge/floods/flood_log.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

namespace headgate {
namespace {

constexpr std::ptrdiff_t kEndedFloodsKept = 100;

std::string log_fields(const Flood& flood) {
  return fmt::format(
      "kind={}{} port={}{} action={}", flood.kind, flood.rule.empty() ? "" : " rule=" + flood.rule,
      flood.port ? std::to_string(*flood.port) : "any",
      flood.source_port ? fmt::format(" source_port={}", *flood.source_port) : "", flood.action);
}

}  // namespace

void FloodLog::restore(const Flood& flood) {
  floods_.insert(
      std::ranges::lower_bound(floods_, flood.started_at, std::greater{}, &Flood::started_at),
      flood);
}

void FloodLog::record(const Flood& flood) {
  const auto known = std::ranges::find(floods_, flood.id, &Flood::id);
  const bool had_ended = known != floods_.end() && known->ended_at;
  if (known == floods_.end()) {
    spdlog::warn("flood started {} packets_per_s={}", log_fields(flood), flood.peak_per_s);
    restore(flood);
  } else {
    *known = flood;
  }
  if (had_ended || !flood.ended_at) return;
  spdlog::info("flood ended {} seconds={:.1f} peak_per_s={} packets={}", log_fields(flood),
               std::chrono::duration<double>(*flood.ended_at - flood.started_at).count(),
               flood.peak_per_s, flood.packets);
  const auto has_ended = [](const Flood& each) { return each.ended_at.has_value(); };
  if (std::ranges::count_if(floods_, has_ended) > kEndedFloodsKept)
    floods_.erase(std::find_if(floods_.rbegin(), floods_.rend(), has_ended).base() - 1);
}

}  // namespace headgate
