#include "daemon/backup.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <vector>

#include "api/admin/ban_guard.hpp"
#include "base/input_error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "counters/quota_backup.hpp"

namespace headgate {
namespace {

constexpr std::string_view kBackupFormat = "1 ";
constexpr std::size_t kLengthDigits = 20;
constexpr std::size_t kBackupHeadBytes =
    kBackupMagic.size() + kBackupFormat.size() + kLengthDigits + 1;

std::string digest_of_backup(std::string_view bytes) {
  const SecretHash sha256 = hash_secret(bytes);
  return {sha256.begin(), sha256.end()};
}

[[noreturn]] void refuse_damaged_backup() {
  throw InputError("the backup is damaged or incomplete", "use another one; nothing was restored");
}

// Returns what lies between the format and the checksum.
std::string_view checked_backup_content(std::string_view bytes) {
  if (bytes.starts_with("SQLite format 3"))
    throw InputError(
        "the file is an SQLite database, not a backup",
        "put a copy of state.db into an empty folder, and run a daemon with the memory "
        "store and that --state-dir; `headgate backup` then makes a backup of it");
  if (!bytes.starts_with(kBackupMagic))
    throw InputError("the file is not a backup", "give a file that `headgate backup` wrote");
  if (bytes.size() < kBackupHeadBytes + sizeof(SecretHash)) refuse_damaged_backup();
  std::string_view content = bytes.substr(0, bytes.size() - sizeof(SecretHash));
  if (!bytes.ends_with(digest_of_backup(content))) refuse_damaged_backup();
  content.remove_prefix(kBackupMagic.size());
  if (!content.starts_with(kBackupFormat))
    throw InputError("the backup has a newer format", "restore it with the release that wrote it");
  return content.substr(kBackupFormat.size());
}

void add_backup_record(AccountChanges& accounts, const Record& record) {
  if (record.removed()) throw DamagedRecord();
  if (record.kind == RecordKind::kKey)
    accounts.keys.add(read_key(record));
  else if (record.kind == RecordKind::kTenant)
    accounts.tenants.push_back(read_tenant(record));
  else if (record.kind == RecordKind::kManualBan || record.kind == RecordKind::kAutomaticBan)
    accounts.bans.push_back(read_ban(record));
  else
    throw DamagedRecord();
}

std::string quotas_for_backup(const ManagedAccountStore& account_store, Counters& counters) {
  try {
    // Such a host would replace a good backup with an empty one.
    if (const std::string why = account_store.why_not_ready(); !why.empty())
      throw StoreUnavailable(why);
    return counters.export_quotas();
  } catch (const std::runtime_error& error) {
    throw StoreUnavailable(fmt::format(
        "cannot make a whole backup: {}; --no-quotas saves the keys, tenants and bans that this "
        "host has",
        error.what()));
  }
}

}  // namespace

RecordBatch pack_accounts(const AccountCache& account_cache) {
  const Instant now = system_now();
  RecordBatch records;
  account_cache.visit_keys([&](const KeyChange& key) { records.put(key); });
  for (const Tenant& tenant : account_cache.tenants()) records.put(tenant);
  for (const Ban& ban : account_cache.bans(now)) records.put(ban, now);
  return records;
}

std::string make_backup(const AccountCache& account_cache, const ManagedAccountStore& account_store,
                        Counters& counters, bool with_quotas) {
  const std::string quotas = with_quotas ? quotas_for_backup(account_store, counters) : "";
  const RecordBatch records = pack_accounts(account_cache);

  std::string bytes = fmt::format("{}{}{:0{}}\n", kBackupMagic, kBackupFormat,
                                  records.bytes().size(), kLengthDigits);
  bytes.reserve(bytes.size() + records.bytes().size() + quotas.size() + sizeof(SecretHash));
  bytes.append(records.bytes()).append(quotas);
  bytes += digest_of_backup(bytes);
  return bytes;
}

json::object Backup::counts() const {
  return {{"keys", accounts.keys.size()},
          {"tenants", accounts.tenants.size()},
          {"bans", accounts.bans.size()},
          {"quotas", count_quotas(quotas)}};
}

Backup read_backup(std::string_view bytes) {
  std::string_view content = checked_backup_content(bytes);
  const std::size_t records_bytes =
      parse_number<std::size_t>(content.substr(0, kLengthDigits)).value_or(std::string_view::npos);
  content.remove_prefix(kLengthDigits + 1);
  if (records_bytes > content.size()) refuse_damaged_backup();

  Backup backup{.quotas = std::string(content.substr(records_bytes))};
  try {
    visit_packed_records(content.substr(0, records_bytes),
                         [&](const Record& record) { add_backup_record(backup.accounts, record); });
    if (!backup.quotas.empty()) Counters::check_quotas(backup.quotas);
  } catch (const std::runtime_error&) {
    refuse_damaged_backup();
  }
  return backup;
}

void check_backup_tiers(const Backup& backup, const Policy& policy) {
  const auto check = [&](std::string_view tier) {
    if (tier.empty() || policy.tiers.contains(tier)) return;
    throw InputError(
        fmt::format("the backup uses the tier {}, which the configuration lacks", quote(tier)),
        "add that tier first; nothing was restored");
  };
  const KeyList& keys = backup.accounts.keys;
  for (std::size_t index = 0; index < keys.size(); ++index) check(keys[index].tier);
  for (const Tenant& tenant : backup.accounts.tenants) check(tenant.tier);
}

void check_backup_bans(const Backup& backup, const AccountCache& account_cache,
                       const Policy& policy, const AddressSet& store_addresses) {
  const Instant now = system_now();
  std::vector<Prefix> added;
  for (const Ban& ban : backup.accounts.bans) {
    if (!ban.automatic && ends_at(ban) > now && account_cache.bans_on(ban.target, now).empty())
      added.push_back(ban.target);
  }
  if (added.empty()) return;
  const auto danger = why_ban_is_dangerous(added, store_addresses, !policy.edge.interfaces.empty());
  if (danger) throw InputError("of the backup's bans, " + *danger, "add --force if you mean it");
}

}  // namespace headgate
