#include "transport/redis/credentials.hpp"

#include <mutex>
#include <utility>

namespace headgate::redis {
namespace {

struct LatestCredentials {
  std::mutex mutex;
  std::optional<Credentials> credentials;
};

LatestCredentials& latest_credentials() {
  static LatestCredentials latest;
  return latest;
}

}  // namespace

void renew_credentials(const RedisPolicy& policy) {
  Credentials renewed{policy.password, policy.sentinel_password, make_tls_settings(policy)};
  const std::scoped_lock lock(latest_credentials().mutex);
  latest_credentials().credentials = std::move(renewed);
}

std::optional<Credentials> renewed_credentials() {
  const std::scoped_lock lock(latest_credentials().mutex);
  return latest_credentials().credentials;
}

}  // namespace headgate::redis
