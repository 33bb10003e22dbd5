#pragma once

#include <deque>
#include <filesystem>

#include "daemon/webhook_sources.hpp"
#include "history/history.hpp"
#include "webhooks/quota_watcher.hpp"
#include "webhooks/webhooks.hpp"

namespace headgate {

// The history and the webhooks.
class Reporting {
 public:
  // Opens their files, and starts no thread.
  Reporting(const std::filesystem::path& folder, const ActivePolicy& policy,
            const AccountCache& account_cache, const FleetLink& fleet);

  // After the account store's start, and after the last decision.
  void start();
  void stop();

  // For one thread. It lasts as long as this object.
  DecisionListener& new_quota_watcher() { return quota_watchers_.emplace_back(webhooks); }

  History history;
  Webhooks webhooks;
  WebhookSources webhook_sources;

 private:
  std::deque<QuotaWatcher> quota_watchers_;
  bool running_ = false;
};

}  // namespace headgate
