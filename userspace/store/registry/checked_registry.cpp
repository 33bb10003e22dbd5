#include "store/registry/checked_registry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace headgate {
namespace {

void require_room(std::size_t held, std::size_t added, std::size_t most, std::string_view what) {
  if (added != 0 && held + added > most)
    throw RegistryFull(fmt::format("cannot store {} more {}: there are {}, and the most is {}",
                                   added, what, held, most));
}

[[noreturn]] void throw_shared_secret(std::string_view id, std::string_view other_id) {
  throw KeyConflict(
      fmt::format("key {} has the same secret as key {}", quote(id), quote(other_id)));
}

// Throws if two of the keys share an id or a secret.
std::vector<std::string_view> sorted_distinct_ids(std::span<const ApiKey> keys) {
  std::vector<std::string_view> ids;
  std::vector<std::pair<SecretHash, std::string_view>> secrets;
  ids.reserve(keys.size());
  secrets.reserve(keys.size());
  for (const ApiKey& key : keys) {
    ids.emplace_back(key.id);
    secrets.emplace_back(key.secret_hash, key.id);
  }
  std::ranges::sort(ids);
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end())
    throw KeyConflict(fmt::format("two keys have the id {}", quote(*twice)));
  std::ranges::sort(secrets);
  const auto same = std::ranges::adjacent_find(secrets, {}, [](const auto& s) { return s.first; });
  if (same != secrets.end()) throw_shared_secret(same[1].second, same[0].second);
  return ids;
}

}  // namespace

void CheckedRegistry::add_key(const ApiKey& key) {
  RecordBatch batch;
  batch.put(key);
  commit(batch, Change::kKeys, [&] {
    if (directory_.key_by_id(key.id))
      throw KeyConflict(fmt::format("a key with the id {} exists already", quote(key.id)));
    if (const auto other = directory_.key_by_secret(key.secret_hash))
      throw_shared_secret(key.id, other->id);
    require_room(directory_.sizes().keys, 1, kMaxKeys, "keys");
    return true;
  });
}

void CheckedRegistry::put_keys(std::span<const ApiKey> keys) {
  if (keys.empty()) return;
  require_room(0, keys.size(), kMaxKeys, "keys");
  const std::vector<std::string_view> ids = sorted_distinct_ids(keys);
  RecordBatch batch;
  for (const ApiKey& key : keys) batch.put(key);
  commit(batch, Change::kKeys, [&] {
    std::size_t added = 0;
    for (const ApiKey& key : keys) {
      const auto holder = directory_.key_by_secret(key.secret_hash);
      if (holder && holder->id == key.id) continue;
      if (holder && !std::ranges::binary_search(ids, std::string_view(holder->id)))
        throw_shared_secret(key.id, holder->id);
      if (!directory_.key_by_id(key.id)) ++added;
    }
    require_room(directory_.sizes().keys, added, kMaxKeys, "keys");
    return true;
  });
}

void CheckedRegistry::put_tenant(const Tenant& tenant) {
  RecordBatch batch;
  batch.put(tenant);
  commit(batch, Change::kTenants, [&] {
    if (!directory_.tier_of_tenant(tenant.id))
      require_room(directory_.sizes().tenants, 1, kMaxTenants, "tenants");
    return true;
  });
}

Reach CheckedRegistry::put_bans(std::span<const Ban> bans) {
  if (bans.empty()) return Reach::kEveryHost;
  const Instant now = clock_();
  RecordBatch batch;
  for (const Ban& ban : bans) batch.put(ban, now);
  const auto reach = commit(batch, Change::kUrgent, [&] {
    std::size_t manual = 0;
    std::size_t automatic = 0;
    for (const Ban& ban : bans) {
      if (ban.automatic) {
        if (!directory_.last_automatic_ban(ban.target, now)) ++automatic;
      } else if (std::ranges::all_of(directory_.bans_on(ban.target, now), &Ban::automatic)) {
        ++manual;
      }
    }
    const Directory::Sizes held = directory_.sizes();
    require_room(held.manual_bans, manual, kMaxManualBans, "bans");
    require_room(held.automatic_bans, automatic, kMaxAutomaticBans, "automatic bans");
    return true;
  });
  return reach.value();
}

void CheckedRegistry::put_promotions(std::span<const Promotion> promotions) {
  if (promotions.empty()) return;
  const Instant now = clock_();
  RecordBatch batch;
  for (const Promotion& promotion : promotions) batch.put(promotion);
  commit(batch, Change::kUrgent, [&] {
    const std::size_t held = directory_.sizes().promotions;
    if (held + promotions.size() <= kMaxPromotions) return true;
    const auto added = std::ranges::count_if(promotions, [&](const Promotion& promotion) {
      return std::ranges::count(directory_.promotions_of(promotion.caller, now), promotion.client,
                                &Promotion::client) == 0;
    });
    require_room(held, added, kMaxPromotions, "promotions");
    return true;
  });
}

bool CheckedRegistry::remove_key(std::string_view id) {
  RecordBatch batch;
  batch.remove(RecordKind::kKey, id, clock_());
  return commit(batch, Change::kKeys, [&] { return directory_.key_by_id(id).has_value(); })
      .has_value();
}

bool CheckedRegistry::remove_tenant(std::string_view id) {
  RecordBatch batch;
  batch.remove(RecordKind::kTenant, id, clock_());
  return commit(batch, Change::kTenants, [&] { return directory_.tier_of_tenant(id).has_value(); })
      .has_value();
}

BanRemoval CheckedRegistry::remove_bans(const Prefix& target) {
  const Instant now = clock_();
  RecordBatch batch;
  batch.remove_bans(target, now);
  bool was_in_force = false;
  const auto reach = commit(batch, Change::kUrgent, [&] {
    was_in_force = !directory_.bans_on(target, now).empty();
    return was_in_force || directory_.last_automatic_ban(target, now).has_value();
  });
  return {was_in_force, reach.value_or(Reach::kEveryHost)};
}

}  // namespace headgate
