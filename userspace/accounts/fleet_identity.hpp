#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "accounts/record_batch.hpp"
#include "config/policy.hpp"
#include "transport/sqlite/state_database.hpp"

// A fleet's identity is its ticket keys: they are random, every host of the fleet has them, no
// other host does, and they come back with the rest when the hosts refill an empty Redis.
namespace headgate {

// The settings that tie a database to a fleet.
inline constexpr const char* kFleetPrefixSetting = "fleet.prefix";
inline constexpr const char* kFleetPositionSetting = "fleet.position";  // empty: compare everything
inline constexpr const char* kFleetSeenSetting = "fleet.seen_at";
inline constexpr const char* kFleetAddressSetting = "fleet.address";
inline constexpr const char* kFleetRefusedSetting = "fleet.refused_address";
inline constexpr const char* kFleetUnsentSetting = "fleet.unsent_since";

// Where a Redis is, without the credentials.
std::string redis_address(const RedisPolicy& policy);

// What a host remembers of its fleet.
struct FleetHistory {
  explicit FleetHistory(StateDatabase& database);

  Instant seen_at;              // when it was last in step; the epoch if it never was
  std::string address;          // where; empty if unknown
  std::string refused_address;  // where it has since found another fleet

  [[nodiscard]] bool was_ever_in_step() const { return seen_at != Instant{}; }
};

// The log that a host finds in Redis.
struct FoundLog {
  std::string_view address;
  Instant born_at;
  std::span<const Record> records;

  [[nodiscard]] bool has_identity() const;
  [[nodiscard]] bool has_accounts() const;
  [[nodiscard]] bool has_any_of(const std::vector<SecretHash>& ticket_keys) const;
};

// Whether a host that has none of the log's ticket keys may take the log for its fleet's.
// `brings_accounts`: it has keys, tenants or bans from a life alone, which the log lacks.
bool may_adopt(const FoundLog& log, const FleetHistory& host, bool brings_accounts);

}  // namespace headgate
