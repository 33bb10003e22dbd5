#include "accounts/checked_account_store.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "accounts/promotion_rules.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

void require_room(std::size_t held, std::size_t added, std::size_t most, std::string_view what) {
  if (added != 0 && held + added > most)
    throw AccountStoreFull(fmt::format("cannot store {} more {}: there are {}, and the most is {}",
                                       added, what, held, most));
}

[[noreturn]] void throw_shared_secret(std::string_view id, std::string_view other_id) {
  throw KeyConflict(fmt::format("key {} has the same secret as key {}", quote_unless_secret(id),
                                quote_unless_secret(other_id)));
}

bool is_held_already(const KeyChange& key, const KeyTable& table) {
  const std::optional<ApiKey> held = table.by_id(key.id);
  return held && !key.removed && held->secret_hash == key.secret_hash && held->tier == key.tier &&
         held->tenant == key.tenant && held->terms == key.terms;
}

// In order of id, and without those that `based_on` has just so. Throws if two of the keys share an
// id or a secret.
RecordBatch pack_distinct_keys(const KeyList& keys, const std::optional<KeyTable>& based_on,
                               Instant now) {
  std::vector<std::uint32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto secret_of = [&](std::uint32_t index) { return keys[index].secret_hash; };
  const auto put = std::ranges::partition(order, [&](auto index) { return keys[index].removed; });
  std::ranges::sort(put, {}, secret_of);
  if (const auto same = std::ranges::adjacent_find(put, {}, secret_of); same != put.end())
    throw_shared_secret(keys[same[1]].id, keys[same[0]].id);
  const auto id_of = [&](std::uint32_t index) { return keys[index].id; };
  std::ranges::sort(order, {}, id_of);
  if (const auto twice = std::ranges::adjacent_find(order, {}, id_of); twice != order.end())
    throw KeyConflict(fmt::format("two keys have the id {}", quote_unless_secret(id_of(*twice))));

  // Growing would hold two copies for a moment.
  constexpr std::size_t kMostBytesBesideText = 56;
  RecordBatch batch;
  batch.reserve(keys.text_bytes() + keys.size() * kMostBytesBesideText);
  for (const std::uint32_t index : order) {
    const KeyChange key = keys[index];
    if (key.removed)
      batch.remove(RecordKind::kKey, key.id, now);
    else if (!based_on || !is_held_already(key, *based_on))
      batch.put(key);
  }
  return batch;
}

}  // namespace

void CheckedAccountStore::add_key(const ApiKey& key) {
  RecordBatch batch;
  batch.put(key);
  commit(batch, Change::kKeys, [&] {
    if (account_cache_.key_by_id(key.id))
      throw KeyConflict(
          fmt::format("a key with the id {} exists already", quote_unless_secret(key.id)));
    if (const auto other = account_cache_.key_by_secret(key.secret_hash))
      throw_shared_secret(key.id, other->id);
    require_room(account_cache_.sizes().keys, 1, kMaxKeys, "keys");
    return true;
  });
}

void CheckedAccountStore::put_keys(std::span<const ApiKey> keys) {
  AccountChanges changes;
  for (const ApiKey& key : keys) changes.keys.add(KeyChange::put(key));
  change(std::move(changes));
}

void CheckedAccountStore::change(AccountChanges changes) {
  constexpr std::size_t kKeysWorthTrimming = 100'000;
  require_room(0, changes.keys.size(), kMaxKeys, "keys");
  const Instant now = clock_();
  std::vector<Promotion> ended = promotions_ended_by(changes.tenants, account_cache_, now);
  if (account_cache_.sizes().promotions != 0) {
    for (std::size_t index = 0; index < changes.keys.size(); ++index)
      std::ranges::move(promotions_ended_by(changes.keys[index], account_cache_, now),
                        std::back_inserter(ended));
  }
  RecordBatch batch = pack_distinct_keys(std::exchange(changes.keys, {}), changes.based_on, now);
  // The list's memory goes back before the account cache's new table takes more.
  if (batch.count() > kKeysWorthTrimming) malloc_trim(0);
  for (const Tenant& tenant : changes.tenants) batch.put(tenant);
  for (const Ban& ban : changes.bans) batch.put(ban, now);
  for (const Promotion& promotion : ended) batch.remove(promotion);
  // Keys were left out for being as this host has them, which says little if it is cut off.
  if (batch.count() == 0) return changes.based_on ? catch_up() : void();

  const bool only_keys = changes.tenants.empty() && changes.bans.empty() && ended.empty();
  commit(batch, only_keys ? Change::kKeys : Change::kEverything, [&] {
    if (changes.based_on) check_unchanged_since(*changes.based_on, batch);
    check_keys(batch);
    const auto new_tenants = std::ranges::count_if(changes.tenants, [&](const Tenant& tenant) {
      return !account_cache_.tier_of_tenant(tenant.id);
    });
    require_room(account_cache_.sizes().tenants, new_tenants, kMaxTenants, "tenants");
    check_room_for(changes.bans, now);
    return true;
  });
}

void CheckedAccountStore::catch_up() {
  commit({}, Change::kTenants, [] { return false; });
}

// Compare-and-swap: the check sees the fleet's latest, and nothing comes between it and the write.
std::optional<ApiKey> CheckedAccountStore::update_key(std::string_view id,
                                                      const std::function<void(ApiKey&)>& edit) {
  if (!account_cache_.key_by_id(id)) catch_up();
  while (const std::optional<ApiKey> held = account_cache_.key_by_id(id)) {
    ApiKey key = *held;
    edit(key);
    RecordBatch batch;
    batch.put(key);
    for (const Promotion& ended :
         promotions_ended_by(KeyChange::put(key), account_cache_, clock_()))
      batch.remove(ended);
    const auto is_current = [&] {
      check_keys(batch);
      return account_cache_.key_by_id(id) == held;
    };
    if (commit(batch, batch.count() == 1 ? Change::kKeys : Change::kEverything, is_current))
      return key;
  }
  return std::nullopt;
}

Tenant CheckedAccountStore::update_tenant(std::string_view id,
                                          const std::function<void(Tenant&)>& edit) {
  if (!account_cache_.tier_of_tenant(id)) catch_up();
  for (;;) {
    const std::optional<Tenant> held = account_cache_.tenant_by_id(id);
    Tenant tenant = held.value_or(Tenant{std::string(id)});
    edit(tenant);
    if (commit_tenant(tenant, [&] { return account_cache_.tenant_by_id(id) == held; }))
      return tenant;
  }
}

void CheckedAccountStore::check_unchanged_since(const KeyTable& based_on,
                                                const RecordBatch& batch) const {
  const KeyTable current = account_cache_.key_snapshot();
  if (current == based_on) return;
  visit_packed_records(batch.bytes(), [&](const Record& record) {
    if (record.kind == RecordKind::kKey && current.by_id(record.id) != based_on.by_id(record.id))
      throw KeyConflict(
          fmt::format("the key {} was changed meanwhile, so nothing was stored; try again",
                      quote_unless_secret(record.id)));
  });
}

// A key may take the secret of another only if the batch changes that one too.
void CheckedAccountStore::check_keys(const RecordBatch& batch) const {
  std::map<std::string, std::string_view, std::less<>> taker_by_holder;
  std::size_t added = 0;
  visit_packed_records(batch.bytes(), [&](const Record& record) {
    if (record.kind != RecordKind::kKey || record.removed()) return;
    const auto holder = account_cache_.key_by_secret(read_key(record).secret_hash);
    if (holder && holder->id == record.id) return;
    if (holder) taker_by_holder.emplace(holder->id, record.id);
    if (!account_cache_.key_by_id(record.id)) ++added;
  });
  require_room(account_cache_.sizes().keys, added, kMaxKeys, "keys");
  if (taker_by_holder.empty()) return;
  visit_packed_records(batch.bytes(), [&](const Record& record) {
    if (record.kind == RecordKind::kKey) taker_by_holder.erase(std::string(record.id));
  });
  if (!taker_by_holder.empty())
    throw_shared_secret(taker_by_holder.begin()->second, taker_by_holder.begin()->first);
}

void CheckedAccountStore::put_tenant(const Tenant& tenant) {
  commit_tenant(tenant, [] { return true; });
}

bool CheckedAccountStore::commit_tenant(const Tenant& tenant, const Check& is_current) {
  RecordBatch batch;
  batch.put(tenant);
  for (const Promotion& ended : promotions_ended_by({&tenant, 1}, account_cache_, clock_()))
    batch.remove(ended);
  const auto check = [&] {
    if (!account_cache_.tier_of_tenant(tenant.id))
      require_room(account_cache_.sizes().tenants, 1, kMaxTenants, "tenants");
    return is_current();
  };
  return commit(batch, Change::kTenants, check).has_value();
}

Reach CheckedAccountStore::put_bans(std::span<const Ban> bans) {
  if (bans.empty()) return Reach::kEveryHost;
  const Instant now = clock_();
  RecordBatch batch;
  for (const Ban& ban : bans) batch.put(ban, now);
  const auto reach = commit(batch, Change::kUrgent, [&] {
    check_room_for(bans, now);
    return true;
  });
  return reach.value();
}

void CheckedAccountStore::check_room_for(std::span<const Ban> bans, Instant now) const {
  std::size_t manual = 0;
  std::size_t automatic = 0;
  for (const Ban& ban : bans) {
    if (ban.automatic) {
      if (!account_cache_.last_automatic_ban(ban.target, now)) ++automatic;
    } else if (std::ranges::all_of(account_cache_.bans_on(ban.target, now), &Ban::automatic)) {
      ++manual;
    }
  }
  const AccountCache::Sizes held = account_cache_.sizes();
  require_room(held.manual_bans, manual, kMaxManualBans, "bans");
  require_room(held.automatic_bans, automatic, kMaxAutomaticBans, "automatic bans");
}

void CheckedAccountStore::put_promotions(std::span<const Promotion> promotions) {
  if (promotions.empty()) return;
  const Instant now = clock_();
  RecordBatch batch;
  for (const Promotion& promotion : promotions) batch.put(promotion);
  commit(batch, Change::kUrgent, [&] {
    const std::size_t held = account_cache_.sizes().promotions;
    if (held + promotions.size() <= kMaxPromotions) return true;
    const auto added = std::ranges::count_if(promotions, [&](const Promotion& promotion) {
      return std::ranges::count(account_cache_.promotions_of(promotion.caller, now),
                                promotion.client, &Promotion::client) == 0;
    });
    require_room(held, added, kMaxPromotions, "promotions");
    return true;
  });
}

bool CheckedAccountStore::remove_key(std::string_view id) {
  const Instant now = clock_();
  RecordBatch batch;
  batch.remove(RecordKind::kKey, id, now);
  for (const Promotion& promotion :
       promotions_ended_by({.id = id, .removed = true}, account_cache_, now))
    batch.remove(promotion);
  return commit(batch, batch.count() == 1 ? Change::kKeys : Change::kEverything,
                [&] { return account_cache_.key_by_id(id).has_value(); })
      .has_value();
}

bool CheckedAccountStore::remove_tenant(std::string_view id) {
  const Instant now = clock_();
  const Tenant removed{std::string(id)};
  RecordBatch batch;
  batch.remove(RecordKind::kTenant, id, now);
  for (const Promotion& ended : promotions_ended_by({&removed, 1}, account_cache_, now))
    batch.remove(ended);
  return commit(batch, Change::kTenants,
                [&] { return account_cache_.tier_of_tenant(id).has_value(); })
      .has_value();
}

BanRemoval CheckedAccountStore::remove_bans(const Prefix& target) {
  const Instant now = clock_();
  RecordBatch batch;
  batch.remove_bans(target, now);
  bool was_in_force = false;
  const auto reach = commit(batch, Change::kUrgent, [&] {
    was_in_force = !account_cache_.bans_on(target, now).empty();
    return was_in_force || account_cache_.last_automatic_ban(target, now).has_value();
  });
  return {was_in_force, reach.value_or(Reach::kEveryHost)};
}

}  // namespace headgate
