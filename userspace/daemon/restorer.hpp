#pragma once

#include <filesystem>
#include <optional>

#include "daemon/backup.hpp"
#include "daemon/shared_restore.hpp"
#include "daemon/staged_restore.hpp"

namespace headgate {

// Restores backups, all or nothing. The quotas are staged first, and storing the records, which is
// atomic, commits both. Applying the quotas is idempotent, so it is repeated until it has worked:
// after a restart, or by another host of the fleet. One thread at a time may call.
class Restorer {
 public:
  // `shared` is null unless other hosts have both these records and these counters.
  Restorer(const std::filesystem::path& state_dir, const AccountCache& account_cache,
           ManagedAccountStore& account_store, Counters& counters, SharedRestore* shared = nullptr);

  // Puts back each record, and keeps those that were added since. Returns the counts, with
  // `warnings` if the quotas are yet to follow.
  json::object restore(Backup backup);
  // Goes on with an unfinished restore. To be called at the start, and then about once a second.
  void tick();
  // For a host that leaves its quotas behind.
  void discard();

 private:
  void stage(const AccountChanges& accounts, std::string quotas);
  // Takes up what another host has staged, in place of an own one that is closed.
  void follow_fleet(bool even_if_leased);
  [[nodiscard]] bool is_committed();
  void commit();
  // An attempt that is late spares the quotas that have been reset meanwhile.
  void finish(bool is_late = true);
  void close();

  const AccountCache& account_cache_;
  ManagedAccountStore& account_store_;
  Counters& counters_;
  SharedRestore* shared_;
  StagedRestoreFile file_;
  std::optional<StagedRestore> staged_;
  unsigned ticks_in_doubt_ = 0;
};

}  // namespace headgate
