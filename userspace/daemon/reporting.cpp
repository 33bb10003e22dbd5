#include "daemon/reporting.hpp"

#include <utility>

namespace headgate {

Reporting::Reporting(const std::filesystem::path& folder, const ActivePolicy& policy,
                     const AccountCache& account_cache, const FleetLink& fleet)
    : history(folder, policy, account_cache, fleet, system_now),
      webhooks(folder, policy, fleet, system_now),
      webhook_sources(webhooks, system_now()) {}

void Reporting::start() {
  running_ = true;
  history.start();
  webhooks.start();
}

void Reporting::stop() {
  if (!std::exchange(running_, false)) return;
  history.stop();
  webhooks.stop();
}

}  // namespace headgate
