#include "daemon/snapshot.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "config/store_places.hpp"
#include "daemon/flood_json.hpp"

namespace headgate {
namespace {

std::int64_t whole_seconds(Micros span) {
  return std::chrono::floor<std::chrono::seconds>(span).count();
}

json::value store_json(const Snapshot& snapshot) {
  return {{"kind", place_of_counters(snapshot.policy->store)},
          {"keys_kind", place_of_keys(snapshot.policy->store)},
          {"up", snapshot.store.up},
          {"failure", text_or_null(snapshot.store.failure)},
          {"local_counters", snapshot.store.local_counters},
          {"memory_bytes", snapshot.store.memory_bytes},
          {"evictions", snapshot.store.evictions},
          {"backlog", snapshot.store.backlog},
          {"backlog_dropped", snapshot.store.backlog_dropped},
          {"written_back", snapshot.store.written_back},
          {"eviction_policy", text_or_null(snapshot.store.eviction_policy)}};
}

json::array interfaces_json(const EdgeReport& edge) {
  json::array interfaces;
  for (const Attachment& attachment : edge.attachments) {
    interfaces.push_back({{"name", attachment.interface},
                          {"attached", attachment.attached},
                          {"mode", text_or_null(attachment.mode)},
                          {"dispatcher", attachment.dispatcher},
                          {"note", text_or_null(attachment.note)}});
  }
  return interfaces;
}

json::array networks_json(const Snapshot& snapshot) {
  json::array networks;
  for (const DataFileReport& file : snapshot.edge.networks) {
    networks.push_back({{"path", file.path},
                        {"format", file.format},
                        {"ranges", file.ranges},
                        {"built_at", format_instant(file.built_at)},
                        {"age_seconds", whole_seconds(snapshot.at - file.built_at)}});
  }
  return networks;
}

json::array certificates_json(const Snapshot& snapshot) {
  json::array certificates;
  for (const CertificateReport& file : snapshot.edge.certificates) {
    certificates.push_back({{"path", file.path},
                            {"expires_at", format_instant(file.expires_at)},
                            {"expired", file.expires_at <= snapshot.at}});
  }
  return certificates;
}

json::value edge_stats_json(const EdgeStats& stats) {
  std::uint64_t passed = 0;
  std::uint64_t dropped = 0;
  json::array counts;
  for (const EdgeCount& count : stats.counts) {
    (count.verdict == "drop" ? dropped : passed) += count.packets;
    counts.push_back({{"rule", text_or_null(count.rule)},
                      {"verdict", count.verdict},
                      {"reason", count.reason},
                      {"packets", count.packets},
                      {"bytes", count.bytes}});
  }
  json::array shadow;
  for (const EdgeShadowCount& count : stats.shadow)
    shadow.push_back({{"rule", count.rule}, {"per", count.per}, {"would_drop", count.packets}});
  return {{"passed", passed},
          {"dropped", dropped},
          {"counts", counts},
          {"shadow", shadow},
          {"source_slots", stats.source_slots},
          {"source_slots_in_use", stats.source_slots_in_use},
          {"evictions", stats.evictions}};
}

json::value decision_stats_json(const DecisionCounts& decisions) {
  json::object summary;
  for (const auto result : {Result::kAllowed, Result::kRefused, Result::kBanned,
                            Result::kUnavailable, Result::kForbidden})
    summary[name_of(result)] = std::uint64_t{0};
  json::array counts;
  for (const auto& count : decisions.decisions) {
    summary[name_of(count.result)].as_uint64() += count.count;
    counts.push_back({{"tier", text_or_null(count.tier)},
                      {"route", text_or_null(count.route)},
                      {"result", name_of(count.result)},
                      {"count", count.count}});
  }
  json::array shadow;
  for (const auto& count : decisions.shadow)
    shadow.push_back({{"limit", count.limit}, {"would_refuse", count.would_refuse}});
  summary["degraded"] = decisions.degraded;
  summary["counts"] = std::move(counts);
  summary["shadow"] = std::move(shadow);
  return summary;
}

json::array hitters_json(const std::vector<HeavyHitter>& hitters) {
  json::array rows;
  for (const HeavyHitter& hitter : hitters) {
    rows.push_back({{"id", hitter.id},
                    {"name", text_or_null(hitter.name)},
                    {"passed_per_second", std::llround(hitter.passed_per_s)},
                    {"dropped_per_second", std::llround(hitter.dropped_per_s)},
                    {"bytes_per_second", std::llround(hitter.bytes_per_s)}});
  }
  return rows;
}

}  // namespace

std::string_view name_of(Result result) {
  constexpr std::array<std::string_view, 5> kNames{"allowed", "refused", "banned", "unavailable",
                                                   "forbidden"};
  return kNames.at(static_cast<std::size_t>(result));
}

std::string why_not_ready(const EdgeReport& edge) {
  if (!edge.stall.empty()) return edge.stall;
  for (const Attachment& attachment : edge.attachments) {
    if (!attachment.attached)
      return fmt::format("not attached to {}: {}", attachment.interface, attachment.note);
  }
  return {};
}

json::value status_json(const Snapshot& snapshot, const Paths& paths) {
  json::array listen;
  for (const ListenAddress& address : snapshot.policy->api.listen)
    listen.emplace_back(to_string(address));
  return {{"version", HEADGATE_VERSION},
          {"pid", getpid()},
          {"ready", why_not_ready(snapshot.edge).empty() && snapshot.knows_callers},
          {"uptime_seconds", whole_seconds(snapshot.at - snapshot.started_at)},
          {"config", text_or_null(paths.config.value_or("").native())},
          {"last_reload_refused", snapshot.reloads.last_was_refused},
          {"pin_dir", paths.pin_dir.native()},
          {"interfaces", interfaces_json(snapshot.edge)},
          {"networks", networks_json(snapshot)},
          {"data_error", text_or_null(snapshot.edge.data_error)},
          {"certificates", certificates_json(snapshot)},
          {"loader_failure", text_or_null(snapshot.edge.stall)},
          {"listen", listen},
          {"store", store_json(snapshot)},
          {"keys", snapshot.totals.keys},
          {"tenants", snapshot.totals.tenants},
          {"bans", snapshot.totals.bans},
          {"promotions", snapshot.totals.promotions},
          {"warnings", json::array(snapshot.warnings.begin(), snapshot.warnings.end())}};
}

json::value stats_json(const Snapshot& snapshot) {
  return {{"edge", edge_stats_json(snapshot.edge.stats)},
          {"decisions", decision_stats_json(snapshot.decisions)},
          {"store", store_json(snapshot)},
          {"bans", snapshot.totals.bans},
          {"promotions", snapshot.totals.promotions},
          {"anomalies", snapshot.anomalies}};
}

json::value top_json(const Snapshot& snapshot, const HeavyHitters& heaviest,
                     const std::vector<BusyCaller>& busiest) {
  json::object top = stats_json(snapshot).as_object();
  top["time"] = unix_seconds(snapshot.at);
  top["interfaces"] = interfaces_json(snapshot.edge);
  top["floods"] = floods_json(snapshot.edge.floods).at("floods");
  top["addresses"] = hitters_json(heaviest.sources);
  top["asns"] = hitters_json(heaviest.asns);
  top["countries"] = hitters_json(heaviest.countries);
  json::array& keys = top["keys"].emplace_array();
  for (const BusyCaller& caller : busiest)
    keys.push_back({{"subject", caller.subject}, {"per_minute", std::llround(caller.per_minute)}});
  return top;
}

}  // namespace headgate
