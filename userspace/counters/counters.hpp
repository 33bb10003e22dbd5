#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/event_loop.hpp"
#include "base/input_error.hpp"
#include "config/policy.hpp"
#include "counters/health.hpp"
#include "model/counter_store.hpp"
#include "model/quota_names.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// Whose time the counters in a remote store go by.
enum class TimeSource : std::uint8_t { kRedis, kClockForTests };

// The counters of one process, in memory, Redis or Memcached. It starts no thread. Any thread may
// call.
class Counters {
 public:
  // With no database, nothing outlives the process.
  Counters(const StorePolicy& policy, StateDatabase* database, Clock clock,
           TimeSource time_source = TimeSource::kRedis);
  ~Counters();

  // One for each thread that decides. It must not outlive this object or the loop.
  std::unique_ptr<CounterStore> store_for(EventLoop& loop);

  // Frees expired counters, and writes the quotas that have changed to the database. Called every
  // second or two, and at exit.
  void save();

  // After a move from the memory store, gives the fleet this host's quotas; save() makes up for a
  // Redis that is down. Then the other hosts need a moment to read them.
  void share_moved_quotas();
  [[nodiscard]] bool is_awaiting_fleet() const;
  void await_fleet() const;
  // Adds the quotas that only other hosts have seen to this host's last known values, for an
  // outage or a start with the memory store. It reads the whole remote store, for as long as
  // `goes_on` says, and returns whether it got to the end.
  bool copy_fleets_quotas(const std::function<bool()>& goes_on);

  // To be called before each policy comes into force. A quota that it renames keeps its use. Warns
  // of counters that may have been renamed and start empty.
  Warnings follow_renames(const Policy& policy);
  [[nodiscard]] const QuotaNames& quota_names() const;

  // Every quota in use: with a remote store the fleet's, for which it waits. Throws
  // std::runtime_error if the store is down, or may not be scanned.
  [[nodiscard]] std::string export_quotas();
  // Throws std::runtime_error unless import_quotas() would accept these bytes.
  static void check_quotas(std::string_view bytes);
  // Raises each quota to at least the exported use, so doing it again changes nothing. Throws,
  // having changed nothing, on bad bytes or if the store is down. With `unless_reset_since`, a
  // remote store leaves out the quotas that have been reset from then on.
  void import_quotas(std::string_view bytes, std::optional<Instant> unless_reset_since = {});
  // On the store's clock.
  [[nodiscard]] Instant now() const;

  // Until resume(), nothing is sent to a remote store, which counts as down for this reason.
  // Neither has any effect on the memory store.
  void suspend(const std::string& reason);
  void resume();
  // Forgets all that this host would write back, before it joins another fleet.
  void discard_quotas();

  [[nodiscard]] CountersHealth health() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
