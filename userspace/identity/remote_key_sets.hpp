#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/input_error.hpp"
#include "config/jwk_set.hpp"
#include "config/policy.hpp"
#include "transport/http/http_client.hpp"

namespace headgate {

class StateDatabase;

// The JWKS of the issuers that publish theirs at a URL, fetched in the background. A set that
// cannot be fetched stays as it was, also over a restart. Any thread may call.
class RemoteKeySets {
 public:
  static constexpr Micros kRefreshInterval = std::chrono::minutes(5);
  // The least time between two fetches that unknown keys ask for, and between two that fail.
  static constexpr Micros kRetryInterval = std::chrono::seconds(5);

  RemoteKeySets(StateDatabase& database, Clock clock);

  void follow(const std::vector<JwtIssuer>& issuers);
  // Starts the thread that calls refresh().
  void start();
  // Fetches the sets that are due.
  void refresh(const std::function<HttpReply(HttpFetch)>& fetch_reply);

  // Null until it has been fetched once.
  [[nodiscard]] JwkSetPtr keys_at(const std::string& url) const;
  // Changes when any set does. Takes no lock.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }
  // A token names a key that the set lacks.
  void ask_for_refresh(const std::string& url);

  [[nodiscard]] Warnings warnings() const;
  // Empty once every issuer's keys are known. Until then its users would pass as anonymous.
  [[nodiscard]] std::string why_not_ready() const;

 private:
  struct Source {
    std::string issuer;
    std::string ca_pem;
    std::string text;
    JwkSetPtr keys;
    std::string failure;
    Instant due_at;
    Instant may_ask_at;
  };

  void refresh_source(const std::string& url, Source source,
                      const std::function<HttpReply(HttpFetch)>& fetch_reply);

  StateDatabase& database_;
  const Clock clock_;
  mutable std::mutex mutex_;
  std::condition_variable_any asked_;
  bool is_asked_ = false;
  std::map<std::string, Source> sources_;  // by URL
  std::atomic<std::uint64_t> version_ = 0;
  std::jthread thread_;  // last, so that it ends first
};

}  // namespace headgate
