#include "counters/fallback/fallback_state.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr auto kProbeInterval = std::chrono::seconds(1);
// Also how long no call must have failed before Redis counts as back.
constexpr auto kProbeIntervalWhileDown = std::chrono::milliseconds(200);

}  // namespace

void RemoteHealth::note_failure(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (!failure_) spdlog::warn("deciding without {}: {}", store_name_, why);
  failure_ = why;
  failed_at_ = std::chrono::steady_clock::now();
}

bool RemoteHealth::claim_probe() {
  const std::lock_guard lock(mutex_);
  const Deadline now = std::chrono::steady_clock::now();
  if (now - probed_at_ < (failure_ ? kProbeIntervalWhileDown : kProbeInterval)) return false;
  probed_at_ = now;
  return true;
}

void RemoteHealth::note_probe_passed() {
  const std::lock_guard lock(mutex_);
  if (!failure_ || std::chrono::steady_clock::now() - failed_at_ < kProbeIntervalWhileDown) return;
  failure_.reset();
  spdlog::info("deciding with {} again", store_name_);
}

void RemoteHealth::note_eviction_policy(const std::string& policy) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(eviction_policy_, policy) == policy || policy.empty()) return;
  spdlog::warn("Redis may evict counters: its maxmemory-policy is {}; set it to noeviction",
               printable(policy));
}

void RemoteHealth::suspend(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  suspension_reason_ = reason;
  suspended_ = true;
}

void RemoteHealth::resume() { suspended_ = false; }

bool RemoteHealth::is_up() const {
  const std::lock_guard lock(mutex_);
  return !failure_ && !suspended_;
}

void RemoteHealth::report(CountersHealth& health) const {
  const std::lock_guard lock(mutex_);
  health.eviction_policy = eviction_policy_;
  health.up = !failure_ && !suspended_;
  health.failure = failure_.value_or(suspended_ ? suspension_reason_ : "");
}

FallbackState::FallbackState(const StorePolicy& store_policy, Clock remote_clock)
    : policy(store_policy),
      local({.counter_bytes = policy.max_memory_bytes / 2,
             .ticket_bytes = policy.max_memory_bytes / 16},
            std::move(remote_clock)),
      known(policy.max_memory_bytes / 4, limits),
      backlog(policy.max_memory_bytes / 16 * 3, limits),
      health(policy.counters == CounterPlace::kMemcached ? "Memcached" : "Redis") {}

void FallbackState::report(CountersHealth& values) const {
  known.report(values);
  backlog.report(values);
  health.report(values);
  values.written_back = written_back;
}

}  // namespace headgate
