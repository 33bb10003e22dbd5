#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "daemon/json.hpp"
#include "limits/directory.hpp"
#include "policy/policy.hpp"
#include "store/counters/counters.hpp"
#include "store/registry/managed_registry.hpp"

// The file of `headgate backup`, as docs/internals/formats.md describes it. It has no ticket keys,
// which are a fleet's identity, so it can be restored anywhere.
namespace headgate {

inline constexpr std::string_view kBackupMagic = "headgate backup ";

// `quotas` is from Counters::export_quotas(), or empty.
std::string make_backup(const Directory& directory, std::string_view quotas, Instant now);

struct Backup {
  AccountChanges accounts;
  std::string quotas;

  // How many keys, tenants and bans it has.
  [[nodiscard]] json::object counts() const;
};

// Throws InputError unless all of it is good.
Backup read_backup(std::string_view bytes);
// Throws InputError if it has a tier that the policy lacks.
void check_backup_tiers(const Backup& backup, const Policy& policy);

// Why the bans that it would add could cut this host off, as why_ban_is_dangerous() says.
std::optional<std::string> why_backup_is_dangerous(const Backup& backup, const Directory& directory,
                                                   const Policy& policy,
                                                   const AddressSet& store_addresses);

// Puts back each record, and keeps those that were added since. Returns the counts.
json::object restore_backup(Backup backup, const Directory& directory, ManagedRegistry& registry,
                            Counters& counters);

}  // namespace headgate
