#include "counters/memcached/shared_clock.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace headgate::memcached {
namespace {

// Memcached rounds down the time at which it started, and again the time since.
constexpr Micros kUsualLag = std::chrono::seconds(1);

Micros steady_time() {
  return std::chrono::floor<Micros>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

SharedClock::SharedClock(Clock host_clock, std::size_t servers, bool follows_servers)
    : host_clock_(std::move(host_clock)), ahead_of_steady_(follows_servers ? servers : 0) {
  for (std::atomic<Micros>& ahead : ahead_of_steady_) ahead = kUnset;
}

Instant SharedClock::now() const {
  const Instant host = host_clock_();
  const Micros steady = steady_time();
  std::optional<Micros> error;
  for (const std::atomic<Micros>& server : ahead_of_steady_) {
    const Micros ahead = server.load(std::memory_order_relaxed);
    if (ahead == kUnset) continue;
    const Micros off = host - Instant(steady + ahead);
    if (!error || std::chrono::abs(off) < std::chrono::abs(*error)) error = off;
  }
  return error ? host - *error + std::clamp(*error, -kTolerance, kTolerance) : host;
}

// Readings differ by their rounding, which must not move the clock to and fro.
void SharedClock::observe(std::size_t server, Instant server_time) {
  if (server >= ahead_of_steady_.size()) return;
  const Micros ahead = server_time.time_since_epoch() + kUsualLag - steady_time();
  const Micros known = ahead_of_steady_[server];
  if (known == kUnset || std::chrono::abs(ahead - known) > kUsualLag)
    ahead_of_steady_[server] = ahead;
}

}  // namespace headgate::memcached
