#include "daemon/metrics.hpp"

#include <algorithm>

#include "daemon/exposition.hpp"

namespace headgate {
namespace {

void expose_edge(Exposition& out, const EdgeReport& edge) {
  const auto labels = [](const EdgeCount& count) -> Exposition::Labels {
    return {{"rule", count.rule}, {"verdict", count.verdict}, {"reason", count.reason}};
  };
  out.counter("edge_packets_total", "Packets seen by the XDP program.");
  for (const EdgeCount& count : edge.stats.counts) out.add(count.packets, labels(count));
  out.counter("edge_bytes_total", "Bytes seen by the XDP program.");
  for (const EdgeCount& count : edge.stats.counts) out.add(count.bytes, labels(count));
  out.counter("edge_shadow_packets_total", "Packets that a shadow limit would have dropped.");
  for (const EdgeShadowCount& count : edge.stats.shadow)
    out.add(count.packets, {{"rule", count.rule}, {"reason", count.per}});

  out.gauge("edge_attached", "Whether the XDP program is on the interface.");
  for (const Attachment& attachment : edge.attachments)
    out.add(attachment.attached, {{"interface", attachment.interface}, {"mode", attachment.mode}});
  out.gauge("edge_source_slots", "Room for buckets of sources.").add(edge.stats.source_slots);
  out.gauge("edge_source_slots_in_use", "Buckets that are not full, estimated from a sample.")
      .add(edge.stats.source_slots_in_use);
  out.counter("edge_evictions_total", "Buckets in use that gave way to another source.")
      .add(edge.stats.evictions);

  out.gauge("network_data_timestamp_seconds", "When a file of ASN or country data was made.");
  for (const DataFileReport& file : edge.networks)
    out.add(unix_seconds(file.built_at), {{"file", file.path}});
  out.gauge("network_data_refused", "Whether a changed data file could not be loaded.")
      .add(!edge.data_error.empty());
  out.gauge("certificate_expiry_timestamp_seconds", "When a certificate file stops being valid.");
  for (const CertificateReport& file : edge.certificates)
    out.add(unix_seconds(file.expires_at), {{"file", file.path}});
  out.gauge("loader_up", "Whether the privileged process answers.").add(edge.stall.empty());
}

void expose_floods(Exposition& out, const FloodReport& report) {
  out.gauge("edge_floods", "Floods that are going on.");
  for (const std::string_view kind : kFloodKinds) {
    const auto goes_on = [kind](const Flood& flood) {
      return flood.kind == kind && !flood.ended_at;
    };
    out.add(std::ranges::count_if(report.floods, goes_on), {{"kind", std::string(kind)}});
  }
  // A flood can start and end between two scrapes.
  out.gauge("edge_last_flood_timestamp_seconds", "When the latest flood started.");
  for (const std::string_view kind : kFloodKinds) {
    const auto latest = std::ranges::find(report.floods, kind, &Flood::kind);
    out.add(latest == report.floods.end() ? 0 : unix_seconds(latest->started_at),
            {{"kind", std::string(kind)}});
  }
  out.gauge("edge_flood_defences_down", "Flood defences that cannot work now.")
      .add(report.stood_down.size());
}

void expose_decisions(Exposition& out, const Snapshot& snapshot) {
  const DecisionCounts& counts = snapshot.decisions;
  out.counter("decisions_total", "Requests decided.");
  for (const auto& count : counts.decisions) {
    out.add(count.count, {{"tier", count.tier},
                          {"route", count.route},
                          {"result", std::string(name_of(count.result))}});
  }
  out.counter("decisions_degraded_total", "Requests decided without the shared store.")
      .add(counts.degraded);
  out.counter("shadow_refusals_total", "Requests that a shadow limit would have refused.");
  for (const auto& count : counts.shadow) out.add(count.would_refuse, {{"limit", count.limit}});
  out.counter("automatic_bans_total", "Bans that this host has issued by itself.")
      .add(snapshot.automatic_bans);
  out.counter("anomalies_flagged_total", "Times that a key was flagged.")
      .add(snapshot.anomalies_flagged);

  auto& durations = out.histogram("decision_duration_seconds", "Time to decide a request.");
  durations.sample_sum = counts.duration_sum_seconds;
  for (const auto& bucket : counts.durations) {
    durations.sample_count += bucket.count;
    durations.bucket.push_back({durations.sample_count, bucket.up_to_seconds});
  }
}

void expose_state(Exposition& out, const Snapshot& snapshot) {
  out.gauge("store_up", "Whether the store answers.").add(snapshot.store.up);
  out.gauge("store_local_counters", "Counters held in the daemon.")
      .add(snapshot.store.local_counters);
  out.gauge("store_memory_bytes", "Memory that those take.").add(snapshot.store.memory_bytes);
  out.gauge("store_max_memory_bytes", "The most that they may take.")
      .add(snapshot.policy->store.max_memory_bytes);
  out.counter("store_evictions_total", "Counters in use that were freed for lack of memory.")
      .add(snapshot.store.evictions);
  out.gauge("store_backlog", "Subjects and settlements that Redis has yet to hear of.")
      .add(snapshot.store.backlog);
  out.counter("store_backlog_dropped_total", "Charges that it never will, for lack of memory.")
      .add(snapshot.store.backlog_dropped);
  out.counter("store_written_back_total", "Quotas that Redis lacked, and got from this host.")
      .add(snapshot.store.written_back);

  out.gauge("bans", "Bans in force.").add(snapshot.totals.bans);
  out.gauge("promotions", "Promoted addresses.").add(snapshot.totals.promotions);
  out.gauge("keys", "API keys.").add(snapshot.totals.keys);
  out.gauge("anomalies", "Keys flagged now.").add(snapshot.anomalies);

  out.counter("reloads_total", "Reloads of the configuration.")
      .add(snapshot.reloads.applied, {{"result", "applied"}})
      .add(snapshot.reloads.refused, {{"result", "refused"}});
  out.gauge("last_reload_refused", "Whether the latest reload left the old policy in force.")
      .add(snapshot.reloads.last_was_refused);
  out.gauge("start_time_seconds", "When the daemon started.")
      .add(unix_seconds(snapshot.started_at));
  out.gauge("build_info", "The version that runs.").add(1, {{"version", HEADGATE_VERSION}});
}

void expose_reporting(Exposition& out, const Snapshot& snapshot) {
  out.gauge("history_up", "Whether the usage history is being saved and shared.")
      .add(snapshot.history.failure.empty());
  out.gauge("history_disk_bytes", "What it takes on this host.").add(snapshot.history.disk_bytes);
  out.counter("history_summed_total", "Requests whose unstored caller it had no room to name.")
      .add(snapshot.history.summed_requests);
  out.gauge("webhooks_waiting", "Events that have yet to be delivered.")
      .add(snapshot.webhooks.waiting);
  out.counter("webhooks_total", "Attempts to deliver an event, and events that were given up.")
      .add(snapshot.webhooks.delivered, {{"result", "delivered"}})
      .add(snapshot.webhooks.failed, {{"result", "failed"}})
      .add(snapshot.webhooks.dropped, {{"result", "dropped"}});
}

}  // namespace

std::string render_metrics(const Snapshot& snapshot) {
  Exposition out("headgate_");
  expose_edge(out, snapshot.edge);
  expose_floods(out, snapshot.edge.floods);
  expose_decisions(out, snapshot);
  expose_state(out, snapshot);
  expose_reporting(out, snapshot);
  return out.text();
}

}  // namespace headgate
