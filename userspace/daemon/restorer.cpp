#include "daemon/restorer.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/random.hpp"

namespace headgate {
namespace {

// Records that got no answer from the store may still arrive for a while.
constexpr unsigned kMostTicksInDoubt = 64;

// A secret has one id, so a key that has since been given one of the backup's secrets goes.
void remove_keys_in_the_way(KeyList& keys, const AccountCache& account_cache) {
  std::set<std::string, std::less<>> in_the_way;
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const auto holder = account_cache.key_by_secret(keys[index].secret_hash);
    if (holder && holder->id != keys[index].id) in_the_way.insert(holder->id);
  }
  for (std::size_t index = 0; index < keys.size() && !in_the_way.empty(); ++index)
    in_the_way.erase(std::string(keys[index].id));
  for (const std::string& id : in_the_way) keys.add({.id = id, .removed = true});
}

bool would_shorten_a_ban(const Ban& ban, const AccountCache& account_cache, Instant now) {
  return std::ranges::any_of(account_cache.bans_on(ban.target, now), [&](const Ban& held) {
    return held.automatic == ban.automatic && ends_at(held) > ends_at(ban);
  });
}

std::vector<std::uint64_t> sorted_record_hashes(const RecordBatch& batch) {
  std::vector<std::uint64_t> hashes;
  hashes.reserve(batch.count());
  visit_packed_records(batch.bytes(), [&](const Record& record) {
    const std::uint64_t identity = XXH3_64bits_withSeed(record.id.data(), record.id.size(),
                                                        static_cast<std::uint64_t>(record.kind));
    hashes.push_back(XXH3_64bits_withSeed(record.value.data(), record.value.size(), identity));
  });
  std::ranges::sort(hashes);
  return hashes;
}

std::vector<std::uint64_t> sorted_record_hashes(const AccountChanges& accounts) {
  RecordBatch batch;
  for (std::size_t index = 0; index < accounts.keys.size(); ++index)
    batch.put(accounts.keys[index]);
  for (const Tenant& tenant : accounts.tenants) batch.put(tenant);
  for (const Ban& ban : accounts.bans) batch.put(ban, Instant());
  return sorted_record_hashes(batch);
}

// Keeps the other hosts from the same work.
auto hold_lease(SharedRestore* shared) {
  if (shared != nullptr) shared->take_lease();
  const auto release = [](SharedRestore* held) { held->release_lease(); };
  return std::unique_ptr<SharedRestore, decltype(release)>(shared, release);
}

}  // namespace

Restorer::Restorer(const std::filesystem::path& state_dir, const AccountCache& account_cache,
                   ManagedAccountStore& account_store, Counters& counters, SharedRestore* shared)
    : account_cache_(account_cache),
      account_store_(account_store),
      counters_(counters),
      shared_(shared),
      file_(state_dir),
      staged_(file_.read()) {}

json::object Restorer::restore(Backup backup) {
  const Instant now = system_now();
  std::erase_if(backup.accounts.bans, [&](const Ban& ban) {
    return ends_at(ban) <= now || would_shorten_a_ban(ban, account_cache_, now);
  });
  json::object counts = backup.counts();
  const bool has_quotas = !backup.quotas.empty();
  // This host may write nothing to a Redis that holds another fleet.
  if (const std::string why = account_store_.failure(); shared_ != nullptr && !why.empty())
    throw StoreUnavailable("nothing was restored: " + why);
  const auto lease = hold_lease(shared_);
  try {
    // What is staged must not take this one's records for its own.
    follow_fleet(/*even_if_leased=*/true);
    if (staged_ && is_committed()) finish();
    close();
    if (has_quotas) stage(backup.accounts, std::move(backup.quotas));
  } catch (const std::runtime_error& error) {
    throw StoreUnavailable(fmt::format("nothing was restored: {}", error.what()));
  }
  remove_keys_in_the_way(backup.accounts.keys, account_cache_);
  // If this throws, tick() finds out whether it has stored them all the same.
  account_store_.change(std::move(backup.accounts));
  if (!has_quotas) return counts;
  commit();
  try {
    finish(/*is_late=*/false);
  } catch (const std::runtime_error& error) {
    counts["warnings"] = json::array{fmt::format(
        "the store has just failed, so the daemon finishes with the quotas when it works again: {}",
        error.what())};
  }
  return counts;
}

void Restorer::stage(const AccountChanges& accounts, std::string quotas) {
  StagedRestore staged{random_u64(), counters_.now(), sorted_record_hashes(accounts),
                       std::move(quotas)};
  const std::vector<std::uint64_t> in_force = sorted_record_hashes(pack_accounts(account_cache_));
  std::erase_if(staged.changed_records,
                [&](std::uint64_t hash) { return std::ranges::binary_search(in_force, hash); });
  try {
    file_.write(staged);
    if (shared_ != nullptr) shared_->write(staged);
  } catch (const std::runtime_error&) {
    file_.clear();  // the disk may be full
    throw;
  }
  staged_ = std::move(staged);
  ticks_in_doubt_ = 0;
}

void Restorer::follow_fleet(bool even_if_leased) {
  if (shared_ == nullptr) return;
  if (staged_ && shared_->is_closed(staged_->id)) discard();
  if (staged_ || !(even_if_leased || shared_->is_abandoned())) return;
  staged_ = shared_->read();
  ticks_in_doubt_ = 0;
}

bool Restorer::is_committed() {
  const auto is_changed = [this](std::uint64_t hash) {
    return std::ranges::binary_search(staged_->changed_records, hash);
  };
  if (!staged_->committed &&
      std::ranges::any_of(sorted_record_hashes(pack_accounts(account_cache_)), is_changed))
    commit();
  return staged_->committed;
}

void Restorer::commit() {
  staged_->committed = true;
  try {
    file_.mark_committed();
    if (shared_ != nullptr) shared_->mark_committed(staged_->id);
  } catch (const std::runtime_error& error) {
    spdlog::debug("only its records show that the restore is committed: {}", error.what());
  }
}

// While only saving fails the quotas are not applied again, which would undo a reset.
void Restorer::finish(bool is_late) {
  if (!staged_->quotas.empty())
    counters_.import_quotas(staged_->quotas,
                            is_late ? std::optional(staged_->began_at) : std::nullopt);
  staged_->quotas.clear();
  counters_.save();
  close();
}

void Restorer::close() {
  if (staged_ && shared_ != nullptr) shared_->close(staged_->id);
  discard();
}

void Restorer::discard() {
  staged_.reset();
  file_.clear();
}

void Restorer::tick() {
  if (!account_store_.failure().empty()) return;
  try {
    follow_fleet(/*even_if_leased=*/false);
    // Each look reads every record, so they grow rarer.
    if (!staged_ || (!staged_->committed && !std::has_single_bit(++ticks_in_doubt_))) return;
    if (is_committed()) {
      const auto lease = hold_lease(shared_);
      finish();
      spdlog::info("finished restoring the quotas of a backup");
    } else if (ticks_in_doubt_ >= kMostTicksInDoubt) {
      close();
    }
  } catch (const std::runtime_error& error) {
    spdlog::debug("cannot finish a restore yet: {}", error.what());
  }
}

}  // namespace headgate
