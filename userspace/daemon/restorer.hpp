#pragma once

#include <filesystem>
#include <optional>

#include "daemon/backup.hpp"
#include "daemon/staged_restore.hpp"

namespace headgate {

// Restores backups, all or nothing. The quotas are staged on the disk first, and storing the
// records, which is atomic, commits both. Applying the quotas is idempotent, so it is repeated
// until it has worked, also after a restart. One thread at a time may call.
class Restorer {
 public:
  Restorer(const std::filesystem::path& state_dir, const AccountCache& account_cache,
           ManagedAccountStore& account_store, Counters& counters);

  // Puts back each record, and keeps those that were added since. Returns the counts, with
  // `warnings` if the quotas are yet to follow.
  json::object restore(Backup backup);
  // Goes on with an unfinished restore. To be called at the start, and then about once a second.
  void tick();
  // For a host that leaves its quotas behind.
  void discard();

 private:
  void stage(const AccountChanges& accounts, std::string quotas);
  [[nodiscard]] bool is_committed();
  void commit();
  void finish();

  const AccountCache& account_cache_;
  ManagedAccountStore& account_store_;
  Counters& counters_;
  StagedRestoreFile file_;
  std::optional<StagedRestore> staged_;
  unsigned ticks_in_doubt_ = 0;
};

}  // namespace headgate
