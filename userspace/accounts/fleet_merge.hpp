#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "accounts/fleet_identity.hpp"
#include "accounts/local_replica.hpp"
#include "accounts/managed_account_store.hpp"

// How what one host has stored comes together with what its fleet has.
namespace headgate {

// Below every real version, so that a newcomer adds to its fleet but overrides nothing.
inline constexpr std::int64_t kPreFleetVersion = 1;

// A key, a tenant or a manual ban.
bool is_set_by_operator(const Record& record);

// Makes the database a copy of the fleet with this prefix, unless it is one. Records from a life
// alone are offered to the fleet; those of another prefix are not. Either way a backup is left.
void join_fleet(StateDatabase& database, const std::string& prefix, Instant now);

struct Differences {
  std::vector<Record> incoming;      // views of the fleet's records
  RecordBatch outgoing;              // what this host has and the fleet lacks
  RecordBatch retired;               // removals for this host alone
  bool brings_accounts = false;      // `outgoing` has keys, tenants, or bans from a life alone
  std::vector<std::string> dropped;  // for the log, if they are applied
};

// The log's records are in the order of keep_newest(). `seen_at` is when the host was last in step.
Differences compare_with_fleet(const LocalReplica& replica, const FoundLog& log, Instant seen_at,
                               Instant now);
// The fleet's records replace the host's whatever their versions, so write them with Write::kOwn.
Differences compare_for_joining(const LocalReplica& replica, const FoundLog& log, OwnRecords own,
                                Instant now);

}  // namespace headgate
