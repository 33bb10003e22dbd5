#include "daemon/webhook_sources.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

// Hosts that see the same surge or flood see it within this time of each other.
constexpr Micros kSameAnomalyFor = std::chrono::minutes(5);
constexpr Micros kSameFloodFor = std::chrono::minutes(1);
// An older ban is being restored, or caught up with.
constexpr Micros kBanIsNewFor = std::chrono::hours(1);

json::value port_or_null(std::optional<std::uint16_t> port) {
  return port ? json::value(*port) : json::value();
}

}  // namespace

void WebhookSources::note_anomalies(const AnomalyDetector& anomalies) {
  const std::set<std::string> before = std::exchange(flagged_, {});
  if (!webhooks_.wants(WebhookTopic::kAnomaly)) return;
  for (const Anomaly& anomaly : anomalies.flagged()) {
    flagged_.insert(anomaly.subject);
    if (before.contains(anomaly.subject)) continue;
    webhooks_.publish({.topic = WebhookTopic::kAnomaly,
                       .key = "anomaly " + anomaly.subject,
                       .at = anomaly.since,
                       .same_until = anomaly.since + kSameAnomalyFor,
                       .occurrence = anomaly.since.time_since_epoch() / kSameAnomalyFor,
                       .type = "anomaly.detected",
                       .data = {{"subject", printable(anomaly.subject)},
                                {"normal_per_minute", std::llround(anomaly.normal_per_minute)},
                                {"current_per_minute", std::llround(anomaly.current_per_minute)}}});
  }
}

void WebhookSources::note_bans(std::span<const Prefix> changed, const AccountCache& account_cache,
                               Instant now) {
  if (!webhooks_.wants(WebhookTopic::kBan)) return;
  for (const Prefix& target : changed) {
    for (const Ban& ban : account_cache.bans_on(target, now)) {
      if (ban.created_at < now - kBanIsNewFor) continue;
      const std::int64_t created = ban.created_at.time_since_epoch().count();
      // Two hosts may each ban an address for the same offence.
      webhooks_.publish(
          {.topic = WebhookTopic::kBan,
           .key =
               fmt::format("ban {} {}", to_string(target), ban.automatic ? ban.offence : created),
           .at = ban.created_at,
           .same_until = ban.automatic ? ends_at(ban) : ban.created_at + kBanIsNewFor,
           .occurrence = created,
           .type = "ban.created",
           .data = {{"target", to_string(target)},
                    {"automatic", ban.automatic},
                    {"reason", text_or_null(ban.reason)},
                    {"expires_at",
                     text_or_null(ban.expires_at ? format_instant(*ban.expires_at) : "")}}});
    }
  }
}

void WebhookSources::note_floods(std::span<const Flood> floods) {
  const std::map<std::string, bool> before = std::exchange(floods_, {});
  for (const Flood& flood : floods) {
    floods_[flood.id] = flood.ended_at.has_value();
    const auto known = before.find(flood.id);
    if (known == before.end() && flood.started_at >= started_at_) publish_flood(flood, false);
    if (flood.ended_at && *flood.ended_at >= started_at_ &&
        (known == before.end() || !known->second))
      publish_flood(flood, true);
  }
}

void WebhookSources::publish_flood(const Flood& flood, bool ended) {
  if (!webhooks_.wants(WebhookTopic::kFlood)) return;
  const Instant at = ended ? *flood.ended_at : flood.started_at;
  const char* type = ended ? "flood.ended" : "flood.started";
  webhooks_.publish({.topic = WebhookTopic::kFlood,
                     .key = fmt::format("{} {} {} {}", type, flood.kind, flood.port.value_or(0),
                                        flood.source_port.value_or(0)),
                     .at = at,
                     .same_until = at + kSameFloodFor,
                     .occurrence = at.time_since_epoch() / kSameFloodFor,
                     .type = type,
                     .data = {{"kind", flood.kind},
                              {"port", port_or_null(flood.port)},
                              {"source_port", port_or_null(flood.source_port)},
                              {"action", flood.action},
                              {"started_at", format_instant(flood.started_at)},
                              {"peak_per_second", flood.peak_per_s},
                              {"packets", flood.packets}}});
}

}  // namespace headgate
