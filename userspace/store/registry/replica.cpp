#include "store/registry/replica.hpp"

#include <openssl/rand.h>

#include <algorithm>
#include <utility>

#include "limits/registry.hpp"

namespace headgate {
namespace {

constexpr Micros kSweepInterval = std::chrono::seconds(10);
// Each host that first starts while Redis is away brings one more.
constexpr std::size_t kMostTicketKeys = 32;

}  // namespace

SigningKey random_ticket_key(Instant now) {
  SigningKey key{.created_at = now};
  if (RAND_bytes(key.bytes.data(), sizeof key.bytes) != 1)
    throw std::runtime_error("OpenSSL cannot make a random key for tickets");
  return key;
}

struct Replica::Decoded {
  std::vector<KeyChange> keys;
  std::vector<Tenant> tenants;
  std::vector<Tenant> removed_tenants;
  std::vector<Ban> bans;
  std::vector<Ban> removed_bans;
  std::vector<Promotion> promotions;
  std::vector<Promotion> removed_promotions;
  std::vector<SigningKey> ticket_keys;
  std::vector<SigningKey> removed_ticket_keys;
  std::vector<PromotedTier> promoted_tiers;
  std::int64_t highest_version = 0;

  // A kind that a later release adds is stored and passed on, but means nothing here.
  explicit Decoded(std::span<const Record> records) {
    keys.reserve(std::ranges::count(records, RecordKind::kKey, &Record::kind));
    for (const Record& record : records) {
      highest_version = std::max(highest_version, record.version);
      switch (record.kind) {
        case RecordKind::kKey:
          keys.push_back(read_key(record));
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

Replica::Replica(StateDatabase& database, Directory& directory, Clock clock)
    : database_(database), directory_(directory), clock_(std::move(clock)), swept_at_(clock_()) {
  database_.forget_records(swept_at_);
  RecordBatch stored;
  database_.read_records([&](const Record& record) { stored.add(record); });
  std::vector<Record> records;
  stored.unpack(0, records);
  Decoded decoded(records);
  records = std::vector<Record>();
  show(std::move(decoded));
  directory_.forget_expired(swept_at_);
}

void Replica::apply(std::vector<Record> records, StateDatabase::Write how,
                    const StateDatabase::Settings& settings) {
  // In order, SQLite also writes a large import several times as fast.
  keep_newest(records);
  // Decoded first, so that the database never holds what would stop the next start.
  Decoded decoded(records);
  const std::size_t offered = records.size();
  try {
    database_.write_records(records, how, settings);
  } catch (const std::runtime_error& error) {
    throw StoreUnavailable(error.what());
  }
  if (records.size() != offered) decoded = Decoded(records);
  records = std::vector<Record>();
  show(std::move(decoded));
}

std::int64_t Replica::apply_own(const RecordBatch& batch) {
  const std::int64_t version = std::max(clock_().time_since_epoch().count(), highest_version_ + 1);
  std::vector<Record> records;
  batch.unpack(version, records);
  apply(std::move(records), StateDatabase::Write::kOwn, {{kFleetPositionSetting, ""}});
  return version;
}

std::vector<SecretHash> Replica::ticket_keys() const {
  std::vector<SecretHash> keys;
  const std::scoped_lock lock(ticket_mutex_);
  keys.reserve(ticket_keys_.size());
  for (const SigningKey& key : ticket_keys_) keys.push_back(key.bytes);
  // The oldest signs. Of the others, only the newest can have signed a ticket that is still good.
  if (keys.size() > kMostTicketKeys) keys.erase(keys.begin() + 1, keys.end() - kMostTicketKeys + 1);
  return keys;
}

Instant Replica::promoted_until(const std::string& tier) const {
  const std::scoped_lock lock(tiers_mutex_);
  const auto found = promoted_tiers_.find(tier);
  return found == promoted_tiers_.end() ? Instant{} : found->second;
}

void Replica::show_promoted_tiers(std::span<const PromotedTier> changed) {
  const std::scoped_lock lock(tiers_mutex_);
  for (const PromotedTier& tier : changed) promoted_tiers_[tier.name] = tier.expires_at;
  std::erase_if(promoted_tiers_, [now = clock_()](const auto& tier) { return tier.second <= now; });
  std::vector<std::string> names;
  names.reserve(promoted_tiers_.size());
  for (const auto& [name, expires_at] : promoted_tiers_) names.push_back(name);
  directory_.set_promoted_tiers(std::move(names));
}

void Replica::show(Decoded decoded) {
  highest_version_ = std::max(highest_version_.load(), decoded.highest_version);
  directory_.put_bans(decoded.bans);
  for (const Ban& ban : decoded.removed_bans) directory_.remove_ban(ban.target, ban.automatic);
  directory_.put_promotions(decoded.promotions);
  for (const Promotion& promotion : decoded.removed_promotions)
    directory_.remove_promotion(promotion.client, promotion.caller);
  for (const Tenant& tenant : decoded.tenants) directory_.put_tenant(tenant);
  for (const Tenant& tenant : decoded.removed_tenants) directory_.remove_tenant(tenant.id);
  directory_.change_keys(std::move(decoded.keys));
  show_promoted_tiers(decoded.promoted_tiers);

  const std::scoped_lock lock(ticket_mutex_);
  ticket_keys_.insert(decoded.ticket_keys.begin(), decoded.ticket_keys.end());
  for (const SigningKey& removed : decoded.removed_ticket_keys)
    std::erase_if(ticket_keys_, [&](const SigningKey& key) { return key.bytes == removed.bytes; });
}

void Replica::forget_expired_now_and_then() {
  const Instant now = clock_();
  if (std::chrono::abs(now - swept_at_) < kSweepInterval) return;
  swept_at_ = now;
  directory_.forget_expired(now);
  show_promoted_tiers({});
  database_.forget_records(now);
}

}  // namespace headgate
