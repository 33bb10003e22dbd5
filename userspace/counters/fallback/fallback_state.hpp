#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "config/policy.hpp"
#include "counters/fallback/backlog.hpp"
#include "counters/fallback/backlog_repeats.hpp"
#include "counters/fallback/known_quotas.hpp"
#include "counters/fallback/limit_copies.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "counters/health.hpp"
#include "counters/memory/memory_counters.hpp"

namespace headgate {

// Whether the remote store takes writes. Any failure takes it down, and only a probe brings it
// back.
class RemoteHealth {
 public:
  explicit RemoteHealth(const char* store_name) : store_name_(store_name) {}

  // `why` is printable.
  void note_failure(const std::string& why);
  // True for one caller at a time: about once a second, and more often while down.
  [[nodiscard]] bool claim_probe();
  void note_probe_passed();
  // Empty for one that does not evict.
  void note_eviction_policy(const std::string& policy);
  void suspend(const std::string& reason);
  void resume();
  // Takes no lock.
  [[nodiscard]] bool suspended() const { return suspended_.load(); }
  [[nodiscard]] bool is_up() const;
  void report(CountersHealth& health) const;

 private:
  const char* store_name_;
  mutable std::mutex mutex_;
  std::atomic<bool> suspended_ = false;
  std::string suspension_reason_;
  std::string eviction_policy_;
  std::optional<std::string> failure_;
  Deadline failed_at_;
  Deadline probed_at_;
};

// What the fallback stores of one process share. Any thread may call.
class FallbackState {
 public:
  FallbackState(const StorePolicy& store_policy, Clock remote_clock);

  // Forgets all that would be written to the remote store.
  void discard() {
    known.clear();
    backlog.clear();
  }
  // Adds its counts.
  void report(CountersHealth& values) const;
  [[nodiscard]] Deadline next_deadline() const {
    return std::chrono::steady_clock::now() + policy.timeout;
  }

  const StorePolicy policy;
  LimitCopies limits;
  MemoryCounters local;  // on the remote store's clock, whatever this host's says
  KnownQuotas known;
  Backlog backlog;
  BacklogRepeats repeats{local.table};
  RemoteHealth health;
  std::atomic<std::uint64_t> written_back = 0;
  std::atomic<bool> has_write_back = false;  // one thread does it for all
};

}  // namespace headgate
