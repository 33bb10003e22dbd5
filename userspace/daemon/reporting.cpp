#include "daemon/reporting.hpp"

#include <utility>

namespace headgate {
namespace {

std::unique_ptr<redis::BlockingClient> client_of_fleet(const StorePolicy& store) {
  return store.redis ? std::make_unique<redis::BlockingClient>(*store.redis) : nullptr;
}

}  // namespace

Reporting::Reporting(const std::filesystem::path& folder, const ActivePolicy& policy,
                     const AccountCache& account_cache,
                     const std::function<std::string()>& why_fleet_is_unusable)
    : redis_(client_of_fleet(policy.get()->store)),
      history(folder, policy, account_cache, {redis_.get(), why_fleet_is_unusable}, system_now),
      webhooks(folder, policy, {redis_.get(), why_fleet_is_unusable}, system_now),
      webhook_sources(webhooks, system_now()) {}

void Reporting::start() {
  running_ = true;
  if (redis_) redis_->start();
  history.start();
  webhooks.start();
}

void Reporting::stop() {
  if (!std::exchange(running_, false)) return;
  history.stop();
  webhooks.stop();
}

}  // namespace headgate
