#include "accounts/fleet_identity.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "accounts/fleet_merge.hpp"

namespace headgate {
namespace {

bool is_ticket_key(const Record& record) {
  return record.kind == RecordKind::kTicketKey && !record.removed();
}

// Whether it holds nothing that a fleet had before this moment.
bool began_after(const FoundLog& log, Instant moment) {
  return log.born_at > moment && std::ranges::none_of(log.records, [&](const Record& record) {
           return record.version != kPreFleetVersion && Instant(Micros(record.version)) < moment;
         });
}

}  // namespace

std::string redis_address(const RedisPolicy& policy) {
  std::set<std::string> hosts;
  for (const HostPort& host : policy.hosts)
    hosts.insert(fmt::format("{}:{}", host.host, host.port));
  return fmt::format("{}/{}/{}", fmt::join(hosts, ","), policy.primary_name, policy.database);
}

FleetHistory::FleetHistory(StateDatabase& database)
    : seen_at(Micros(std::atoll(database.setting(kFleetSeenSetting).c_str()))),
      address(database.setting(kFleetAddressSetting)),
      refused_address(database.setting(kFleetRefusedSetting)) {}

bool FoundLog::has_identity() const { return std::ranges::any_of(records, is_ticket_key); }

bool FoundLog::has_accounts() const { return std::ranges::any_of(records, is_set_by_operator); }

bool FoundLog::has_any_of(const std::vector<SecretHash>& ticket_keys) const {
  return std::ranges::any_of(records, [&](const Record& record) {
    return is_ticket_key(record) &&
           std::ranges::count(ticket_keys, read_ticket_key(record).bytes) != 0;
  });
}

bool may_adopt(const FoundLog& log, const FleetHistory& host, bool brings_accounts) {
  // Not even when it is empty: the other fleet is about to refill it.
  if (host.refused_address == log.address) return false;
  if (!log.has_identity()) return true;
  if (!host.was_ever_in_step()) return !brings_accounts || !log.has_accounts();
  // Its own Redis came back empty, and a new host got there first.
  const bool is_same_redis =
      host.address.empty() ? !log.has_accounts() : host.address == log.address;
  return is_same_redis && began_after(log, host.seen_at);
}

}  // namespace headgate
