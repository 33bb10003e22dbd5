#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "abuse/anomaly_detector.hpp"
#include "accounts/account_cache.hpp"
#include "edge/floods/flood.hpp"
#include "webhooks/webhooks.hpp"

namespace headgate {

// Turns the anomalies, bans and floods that the daemon sees into events. Each function is for one
// thread at a time, but for note_bans().
class WebhookSources {
 public:
  WebhookSources(Webhooks& webhooks, Instant started_at)
      : webhooks_(webhooks), started_at_(started_at) {}

  void note_anomalies(const AnomalyDetector& anomalies);
  void note_bans(std::span<const Prefix> changed, const AccountCache& account_cache, Instant now);
  void note_floods(std::span<const Flood> floods);

 private:
  void publish_flood(const Flood& flood, bool ended);

  Webhooks& webhooks_;
  const Instant started_at_;
  std::set<std::string> flagged_;
  std::map<std::string, bool> floods_;  // by id: whether it has ended
};

}  // namespace headgate
