#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "accounts/account_cache.hpp"
#include "accounts/record_batch.hpp"
#include "accounts/record_writer.hpp"

namespace headgate {

SigningKey random_ticket_key(Instant now);

// This host's records: they last in the database and show in the account cache. Any thread may
// call, and a change of keys, however large, holds up no other kind.
class LocalReplica {
 public:
  // Fills the account cache.
  LocalReplica(StateDatabase& database, AccountCache& account_cache, Clock clock,
               OnDiskFailure on_failure);

  // For what the fleet has. The keys are saved in steps and the settings last, so after a crash it
  // must be applied again. Throws DamagedRecord, and then nothing has changed.
  void apply(std::vector<Record> records, StateDatabase::Write how,
             const StateDatabase::Settings& settings = {});
  // For a change that no other host has seen: all or nothing, also if the disk fails. Its records
  // get this version. Call merge_staged() afterwards, with no lock held.
  void apply_own(const RecordBatch& batch, std::int64_t version, StateDatabase::Settings settings);
  // Higher than any so far, whatever the clock says.
  std::int64_t new_version();
  void merge_staged();

  // Saves what the disk refused before, and follows the clock. Cheap when there is nothing to do.
  void tick();
  // Forgets what has expired, every ten seconds, and recalls it if the clock goes back.
  void follow_clock();

  // In order of identity.
  void read_records(const std::function<void(const Record&)>& visit,
                    RecordKind first_kind = RecordKind{}) const {
    writer_.read(visit, first_kind);
  }
  [[nodiscard]] std::vector<SecretHash> ticket_keys() const;
  // The epoch, for a tier that no host names.
  [[nodiscard]] Instant promoted_until(const std::string& tier) const;
  [[nodiscard]] std::int64_t highest_version() const { return highest_version_; }
  [[nodiscard]] std::string disk_failure() const { return writer_.failure(); }

 private:
  struct Decoded;
  std::vector<Record> check_and_take_all_but_keys(std::vector<Record>& records);
  void save_keys(std::vector<Record>& keys, StateDatabase::Write how,
                 const StateDatabase::Settings& settings);
  void show_keys(std::vector<Record> keys);
  void show(const Decoded& decoded);
  void show_promoted_tiers(std::span<const PromotedTier> changed);
  void recall_unexpired(Instant now);
  void forget_expired(Instant now);

  StateDatabase& database_;
  RecordWriter writer_;
  AccountCache& account_cache_;
  Clock clock_;
  std::atomic<std::int64_t> highest_version_ = 0;

  // Each makes the account cache change in the database's order.
  std::mutex keys_mutex_;
  std::mutex others_mutex_;

  std::mutex clock_mutex_;  // for the next two; taken before those above
  Instant swept_at_;
  Instant clock_read_at_;

  std::mutex staged_mutex_;
  std::atomic<bool> has_staged_ = true;
  std::atomic<std::chrono::steady_clock::time_point> retry_at_{};

  mutable std::mutex ticket_mutex_;
  std::set<SigningKey> ticket_keys_;
  mutable std::mutex tiers_mutex_;
  std::map<std::string, Instant> promoted_tiers_;
};

}  // namespace headgate
