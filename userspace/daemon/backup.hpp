#pragma once

#include <string>
#include <string_view>

#include "accounts/account_cache.hpp"
#include "accounts/managed_account_store.hpp"
#include "accounts/record_batch.hpp"
#include "base/json.hpp"
#include "config/policy.hpp"
#include "counters/counters.hpp"

// The file of `headgate backup`, as docs/internals/formats.md describes it. It has no ticket keys,
// which are a fleet's identity, so it can be restored anywhere.
namespace headgate {

inline constexpr std::string_view kBackupMagic = "headgate backup ";

// The keys, tenants and bans, as a backup holds them.
RecordBatch pack_accounts(const AccountCache& account_cache);

// With the quotas, it throws StoreUnavailable unless it can have all that the fleet has.
std::string make_backup(const AccountCache& account_cache, const ManagedAccountStore& account_store,
                        Counters& counters, bool with_quotas);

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

// Throws InputError if the bans that it would add could cut this host off.
void check_backup_bans(const Backup& backup, const AccountCache& account_cache,
                       const Policy& policy, const AddressSet& store_addresses);

}  // namespace headgate
