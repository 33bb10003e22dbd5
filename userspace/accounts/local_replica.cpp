#include "accounts/local_replica.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "accounts/fleet_identity.hpp"
#include "accounts/staged_records.hpp"
#include "base/random.hpp"
#include "model/account_store.hpp"

namespace headgate {
namespace {

constexpr Micros kSweepInterval = std::chrono::seconds(10);
constexpr Micros kSaveRetryInterval = std::chrono::seconds(1);
// A smaller step back is not worth reading every ban again.
constexpr Micros kLeastClockStep = std::chrono::seconds(1);
// Other changes wait for the database while these are written.
constexpr std::size_t kKeysSavedAtOnce = 4096;
// Each host that first starts while Redis is away brings one more.
constexpr std::size_t kMostTicketKeys = 32;

}  // namespace

SigningKey random_ticket_key(Instant now) { return {now, random_bytes<sizeof(SecretHash)>()}; }

// All kinds but keys.
struct LocalReplica::Decoded {
  std::vector<Tenant> tenants;
  std::vector<Tenant> removed_tenants;
  std::vector<Ban> bans;
  std::vector<Ban> removed_bans;
  std::vector<Promotion> promotions;
  std::vector<Promotion> removed_promotions;
  std::vector<SigningKey> ticket_keys;
  std::vector<SigningKey> removed_ticket_keys;
  std::vector<PromotedTier> promoted_tiers;

  // A kind that a later release adds is stored and passed on, but means nothing here.
  explicit Decoded(std::span<const Record> records) {
    for (const Record& record : records) {
      switch (record.kind) {
        case RecordKind::kKey:
          break;
        case RecordKind::kTenant:
          (record.removed() ? removed_tenants : tenants).push_back(read_tenant(record));
          break;
        case RecordKind::kManualBan:
        case RecordKind::kAutomaticBan:
          (record.removed() ? removed_bans : bans).push_back(read_ban(record));
          break;
        case RecordKind::kPromotion:
          (record.removed() ? removed_promotions : promotions).push_back(read_promotion(record));
          break;
        case RecordKind::kTicketKey:
          (record.removed() ? removed_ticket_keys : ticket_keys).push_back(read_ticket_key(record));
          break;
        case RecordKind::kPromotedTier:
          promoted_tiers.push_back(read_promoted_tier(record));
          break;
      }
    }
  }
};

LocalReplica::LocalReplica(StateDatabase& database, AccountCache& account_cache, Clock clock,
                           OnDiskFailure on_failure)
    : database_(database),
      writer_(database, on_failure),
      account_cache_(account_cache),
      clock_(std::move(clock)),
      clock_read_at_(clock_()) {
  RecordBatch stored;
  read_staged_records(database_, stored);
  database_.read_records([&](const Record& record) { stored.add(record); });
  std::vector<Record> records;
  stored.unpack(0, records);
  show(Decoded(check_and_take_all_but_keys(records)));
  show_keys(std::move(records));
  forget_expired(clock_read_at_);
}

// Sorts them too, which lets SQLite write a large import several times as fast. They are checked
// before they are saved, so that the database never holds what would stop the next start.
std::vector<Record> LocalReplica::check_and_take_all_but_keys(std::vector<Record>& records) {
  keep_newest(records);
  std::vector<Record> others;
  std::int64_t highest = 0;
  for (const Record& record : records) {
    highest = std::max(highest, record.version);
    if (record.kind == RecordKind::kKey)
      read_key(record);
    else
      others.push_back(record);
  }
  const Decoded checked(others);
  std::erase_if(records, [](const Record& record) { return record.kind != RecordKind::kKey; });
  std::int64_t known = highest_version_;
  while (known < highest && !highest_version_.compare_exchange_weak(known, highest)) continue;
  return others;
}

void LocalReplica::apply(std::vector<Record> records, StateDatabase::Write how,
                         const StateDatabase::Settings& settings) {
  std::vector<Record> others = check_and_take_all_but_keys(records);
  if (!records.empty()) {
    const std::scoped_lock lock(keys_mutex_);
    save_keys(records, how, others.empty() ? settings : StateDatabase::Settings());
    show_keys(std::move(records));
    if (others.empty()) return;
  }
  const std::scoped_lock lock(others_mutex_);
  writer_.write(others, how, settings);
  show(Decoded(others));
}

// Leaves in `keys` only those that changed something.
void LocalReplica::save_keys(std::vector<Record>& keys, StateDatabase::Write how,
                             const StateDatabase::Settings& settings) {
  auto changed_end = keys.begin();
  for (std::span<const Record> rest = keys; !rest.empty();) {
    std::vector<Record> step(rest.begin(), rest.begin() + std::min(rest.size(), kKeysSavedAtOnce));
    rest = rest.subspan(step.size());
    writer_.write(step, how, rest.empty() ? settings : StateDatabase::Settings());
    changed_end = std::ranges::copy(step, changed_end).out;
    if (!rest.empty()) StateDatabase::let_others_in();
  }
  keys.erase(changed_end, keys.end());
}

std::int64_t LocalReplica::new_version() {
  const std::int64_t now_us = clock_().time_since_epoch().count();
  std::int64_t known = highest_version_;
  while (!highest_version_.compare_exchange_weak(known, std::max(now_us, known + 1))) continue;
  return std::max(now_us, known + 1);
}

void LocalReplica::apply_own(const RecordBatch& batch, std::int64_t version,
                             StateDatabase::Settings settings) {
  settings[kFleetPositionSetting] = "";
  std::vector<Record> records;
  batch.unpack(version, records);
  const std::size_t keys = std::ranges::count(records, RecordKind::kKey, &Record::kind);
  const bool is_one_transaction = keys == 0 || (keys == records.size() && keys <= kKeysSavedAtOnce);
  if (is_one_transaction) {
    apply(std::move(records), StateDatabase::Write::kOwn, settings);
    return;
  }

  apply({}, StateDatabase::Write::kOwn, settings);
  keep_newest(records);
  try {
    stage_records(database_, records);
  } catch (const std::runtime_error& error) {
    throw StoreUnavailable(error.what());
  }
  const Decoded others(check_and_take_all_but_keys(records));
  std::unique_lock lock(keys_mutex_);
  show_keys(std::move(records));
  lock = std::unique_lock(others_mutex_);
  show(others);
  has_staged_ = true;
}

void LocalReplica::merge_staged() {
  const std::unique_lock lock(staged_mutex_, std::try_to_lock);
  if (!lock || !has_staged_.exchange(false)) return;
  try {
    merge_staged_records(database_);
  } catch (const std::runtime_error& error) {
    has_staged_ = true;
    spdlog::debug("staged records stay staged: {}", error.what());
  }
}

void LocalReplica::tick() {
  follow_clock();
  const auto now = std::chrono::steady_clock::now();
  if (now < retry_at_.load()) return;
  retry_at_ = now + kSaveRetryInterval;
  writer_.retry();
  merge_staged();
}

std::vector<SecretHash> LocalReplica::ticket_keys() const {
  std::vector<SecretHash> keys;
  const std::scoped_lock lock(ticket_mutex_);
  keys.reserve(ticket_keys_.size());
  for (const SigningKey& key : ticket_keys_) keys.push_back(key.bytes);
  // The oldest signs. Of the others, only the newest can have signed a ticket that is still good.
  if (keys.size() > kMostTicketKeys) keys.erase(keys.begin() + 1, keys.end() - kMostTicketKeys + 1);
  return keys;
}

Instant LocalReplica::promoted_until(const std::string& tier) const {
  const std::scoped_lock lock(tiers_mutex_);
  const auto found = promoted_tiers_.find(tier);
  return found == promoted_tiers_.end() ? Instant{} : found->second;
}

void LocalReplica::show_promoted_tiers(std::span<const PromotedTier> changed) {
  const std::scoped_lock lock(tiers_mutex_);
  for (const PromotedTier& tier : changed) promoted_tiers_[tier.name] = tier.expires_at;
  std::erase_if(promoted_tiers_, [now = clock_()](const auto& tier) { return tier.second <= now; });
  std::vector<std::string> names;
  names.reserve(promoted_tiers_.size());
  for (const auto& [name, expires_at] : promoted_tiers_) names.push_back(name);
  account_cache_.set_promoted_tiers(std::move(names));
}

void LocalReplica::show_keys(std::vector<Record> keys) {
  // The old table and the new are both in memory next, so only what the new one needs is kept.
  struct Extents {
    const char* id;
    const char* value;
    std::uint32_t id_bytes;
    std::uint32_t value_bytes;
  };
  std::vector<Extents> extents;
  extents.reserve(keys.size());
  for (const Record& key : std::exchange(keys, {})) {
    extents.push_back({key.id.data(), key.value.data(), static_cast<std::uint32_t>(key.id.size()),
                       static_cast<std::uint32_t>(key.value.size())});
  }
  account_cache_.change_sorted_keys(extents.size(), [&](std::size_t index) {
    const Extents& key = extents[index];
    return read_key({RecordKind::kKey, {key.id, key.id_bytes}, {key.value, key.value_bytes}});
  });
}

void LocalReplica::show(const Decoded& decoded) {
  account_cache_.put_bans(decoded.bans);
  for (const Ban& ban : decoded.removed_bans) account_cache_.remove_ban(ban.target, ban.automatic);
  account_cache_.put_promotions(decoded.promotions);
  for (const Promotion& promotion : decoded.removed_promotions)
    account_cache_.remove_promotion(promotion.client, promotion.caller);
  for (const Tenant& tenant : decoded.tenants) account_cache_.put_tenant(tenant);
  for (const Tenant& tenant : decoded.removed_tenants) account_cache_.remove_tenant(tenant.id);
  show_promoted_tiers(decoded.promoted_tiers);

  const std::scoped_lock lock(ticket_mutex_);
  ticket_keys_.insert(decoded.ticket_keys.begin(), decoded.ticket_keys.end());
  for (const SigningKey& removed : decoded.removed_ticket_keys)
    std::erase_if(ticket_keys_, [&](const SigningKey& key) { return key.bytes == removed.bytes; });
}

void LocalReplica::follow_clock() {
  const std::unique_lock lock(clock_mutex_, std::try_to_lock);
  if (!lock) return;
  const Instant now = clock_();
  if (now < clock_read_at_ - kLeastClockStep) recall_unexpired(now);
  clock_read_at_ = now;
  if (std::chrono::abs(now - swept_at_) >= kSweepInterval) forget_expired(now);
}

// Also those that the account cache still has, since its watchers may have taken them for expired.
void LocalReplica::recall_unexpired(Instant now) {
  const std::scoped_lock lock(others_mutex_);
  RecordBatch unexpired;
  read_records(
      [&](const Record& record) {
        if (!record.removed() && Instant(Micros(record.keep_until_us)) > now) unexpired.add(record);
      },
      RecordKind::kManualBan);
  std::vector<Record> records;
  unexpired.unpack(0, records);
  show(Decoded(records));
}

void LocalReplica::forget_expired(Instant now) {
  swept_at_ = now;
  account_cache_.forget_expired(now);
  show_promoted_tiers({});
  try {
    database_.forget_records(now);
  } catch (const std::runtime_error& error) {
    spdlog::debug("expired records stay on the disk: {}", error.what());
  }
}

}  // namespace headgate
