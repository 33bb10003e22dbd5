#include "accounts/account_cache.hpp"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include <boost/unordered/unordered_flat_map.hpp>

#include "accounts/cache_lock.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/time_zone.hpp"

namespace headgate {
namespace {

// Seeded, since clients choose their addresses and names.
class CacheHash {
 public:
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const {
    return XXH3_64bits_withSeed(text.data(), text.size(), seed_);
  }
  std::size_t operator()(const Prefix& prefix) const {
    return XXH3_64bits_withSeed(&prefix.base.bits, sizeof prefix.base.bits, seed_ + prefix.length);
  }

 private:
  std::uint64_t seed_ = random_u64();
};

template <class Key, class Value>
using CacheMap = boost::unordered_flat_map<Key, Value, CacheHash, std::equal_to<>>;

// Every decision for a tenant reads its terms, so they are held unpacked.
struct CachedTenant {
  std::string tier;
  std::unique_ptr<AccountTerms> terms;  // null if there are none

  explicit CachedTenant(const Tenant& tenant) : tier(tenant.tier) {
    if (tenant.terms.empty()) return;
    terms = std::make_unique<AccountTerms>(tenant.terms);
    terms->zone = TimeZone::find(terms->timezone);
    if (terms->zone == nullptr && !terms->timezone.empty())
      spdlog::warn("this host lacks the time zone {} of the tenant {}: install or update tzdata",
                   quote(terms->timezone), quote(tenant.id));
  }

  [[nodiscard]] Tenant as_tenant(const std::string& id) const {
    return {id, tier, terms ? terms->packed() : ""};
  }
};

// The bans of one kind, manual or automatic.
class BanTable {
 public:
  [[nodiscard]] const Ban* find(const Prefix& target) const {
    const auto found = bans_.find(target);
    return found == bans_.end() ? nullptr : found->second.get();
  }

  // One lookup for each length in use.
  void find_longer_lasting(Address address, Instant now, const Ban*& best) const {
    for (const auto& [length, count] : lengths_) {
      const Ban* ban = find(Prefix::containing(address, length));
      // A short IPv6 prefix encloses IPv4 as a number, but does not contain it.
      if (ban == nullptr || !ban->target.contains(address)) continue;
      if (ends_at(*ban) > (best != nullptr ? ends_at(*best) : now)) best = ban;
    }
  }

  void put(const Ban& ban) {
    if (bans_.insert_or_assign(ban.target, std::make_unique<Ban>(ban)).second)
      ++lengths_[ban.target.length];
  }

  void remove(const Prefix& target) {
    if (bans_.erase(target) != 0 && --lengths_[target.length] == 0) lengths_.erase(target.length);
  }

  [[nodiscard]] const auto& all() const { return bans_; }

 private:
  CacheMap<Prefix, std::unique_ptr<Ban>> bans_;
  std::map<int, std::size_t> lengths_;
};

class PromotionTable {
 public:
  // Stops when `visit` returns false.
  void visit_at(const Prefix& client, Instant now, const auto& visit) const {
    const auto found = by_client_.find(client);
    if (found == by_client_.end()) return;
    for (const auto& [caller, promotion] : found->second)
      if (promotion.expires_at > now && !visit(promotion)) return;
  }

  void visit_all(const auto& visit) const {
    for (const auto& [client, callers] : by_client_)
      for (const auto& [caller, promotion] : callers) visit(promotion);
  }

  [[nodiscard]] std::vector<Promotion> of(std::string_view caller, Instant now) const {
    std::vector<Promotion> promotions;
    const auto found = by_caller_.find(caller);
    if (found == by_caller_.end()) return promotions;
    for (const Prefix& client : found->second) {
      const Promotion& promotion = by_client_.at(client).find(caller)->second;
      if (promotion.expires_at > now) promotions.push_back(promotion);
    }
    return promotions;
  }

  void put(const Promotion& promotion) {
    by_client_[promotion.client].insert_or_assign(promotion.caller, promotion);
    if (by_caller_[promotion.caller].insert(promotion.client).second) ++size_;
  }

  void remove(const Prefix& client, const std::string& caller) {
    const auto clients = by_caller_.find(caller);
    if (clients == by_caller_.end() || clients->second.erase(client) == 0) return;
    if (clients->second.empty()) by_caller_.erase(clients);
    const auto callers = by_client_.find(client);
    callers->second.erase(caller);
    if (callers->second.empty()) by_client_.erase(callers);
    --size_;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  CacheMap<Prefix, std::map<std::string, Promotion, std::less<>>> by_client_;
  CacheMap<std::string, std::set<Prefix>> by_caller_;
  std::size_t size_ = 0;
};

}  // namespace

// A change holds its table's mutex throughout and `readers` only for moments. So a long listing,
// which takes the mutex alone, never holds up a decision.
struct AccountCache::Tables {
  ReadMostlyLock readers;

  std::mutex keys_mutex;
  KeyTable keys;

  std::mutex mutex;  // for all below
  CacheMap<std::string, CachedTenant> tenants;
  BanTable manual_bans;
  BanTable automatic_bans;
  PromotionTable promotions;
  std::vector<std::string> promoted_tiers;
  std::vector<Watcher> watchers;

  BanTable& bans(bool automatic) { return automatic ? automatic_bans : manual_bans; }

  void visit_bans(const auto& visit) const {
    for (const BanTable* table : {&manual_bans, &automatic_bans})
      for (const auto& [target, ban] : table->all()) visit(*ban);
  }

  // Lets readers in after every few items.
  void change_each(const auto& items, const auto& change) {
    constexpr std::size_t kItemsAtOnce = 128;
    for (std::size_t next = 0; next < items.size();) {
      const std::scoped_lock exclusive(readers);
      for (const auto end = std::min(items.size(), next + kItemsAtOnce); next < end; ++next)
        change(items[next]);
    }
  }

  // `change` returns the prefix that it has changed.
  void change_and_tell(const auto& items, const auto& change) {
    if (items.empty()) return;
    std::vector<Prefix> changed;
    changed.reserve(items.size());
    std::unique_lock lock(mutex);
    change_each(items, [&](const auto& item) { changed.push_back(change(item)); });
    const std::vector<Watcher> to_tell = watchers;
    lock.unlock();
    for (const Watcher& watcher : to_tell) watcher(changed);
  }
};

AccountCache::AccountCache() : tables_(std::make_unique<Tables>()) {}

AccountCache::~AccountCache() = default;

std::optional<ApiKey> AccountCache::key_by_secret(const SecretHash& hash) const {
  const auto lock = tables_->readers.read();
  return tables_->keys.by_secret(hash);
}

std::optional<FoundSecret> AccountCache::find_secret(std::string_view text) const {
  const auto look_up = [this](std::string_view part) -> std::optional<FoundSecret> {
    const SecretHash hash = hash_secret(part);
    if (auto key = key_by_secret(hash)) return FoundSecret{part, hash, *std::move(key)};
    return std::nullopt;
  };
  std::optional<FoundSecret> found = text.empty() ? std::nullopt : look_up(text);
  for (std::string_view rest = text; !found && !rest.empty();) {
    const std::string_view word = take_item(rest, " \t\r\n,;\"'");
    if (word.size() >= kShortestUsualSecretBytes && word != text) found = look_up(word);
  }
  return found;
}

std::optional<ApiKey> AccountCache::key_by_id(std::string_view id) const {
  const auto lock = tables_->readers.read();
  return tables_->keys.by_id(id);
}

std::optional<std::string> AccountCache::tier_of_tenant(std::string_view id) const {
  const auto lock = tables_->readers.read();
  const auto found = tables_->tenants.find(id);
  if (found == tables_->tenants.end()) return std::nullopt;
  return found->second.tier;
}

std::optional<Tenant> AccountCache::tenant_by_id(std::string_view id) const {
  const auto lock = tables_->readers.read();
  const auto found = tables_->tenants.find(id);
  if (found == tables_->tenants.end()) return std::nullopt;
  return found->second.as_tenant(found->first);
}

void AccountCache::read_terms_of_tenant(std::string_view id, AccountTerms& terms) const {
  const auto lock = tables_->readers.read();
  const auto found = tables_->tenants.find(id);
  if (found != tables_->tenants.end() && found->second.terms)
    terms = *found->second.terms;
  else
    terms.clear();
}

std::optional<Ban> AccountCache::ban_covering(Address address, Instant now) const {
  const auto lock = tables_->readers.read();
  const Ban* best = nullptr;
  tables_->manual_bans.find_longer_lasting(address, now, best);
  tables_->automatic_bans.find_longer_lasting(address, now, best);
  if (best == nullptr) return std::nullopt;
  return *best;
}

std::optional<Ban> AccountCache::manual_ban_covering(Address address, Instant now) const {
  const auto lock = tables_->readers.read();
  const Ban* best = nullptr;
  tables_->manual_bans.find_longer_lasting(address, now, best);
  if (best == nullptr) return std::nullopt;
  return *best;
}

std::optional<Ban> AccountCache::last_automatic_ban(const Prefix& target, Instant now) const {
  const auto lock = tables_->readers.read();
  const Ban* ban = tables_->automatic_bans.find(target);
  if (ban == nullptr || remembered_until(*ban) <= now) return std::nullopt;
  return *ban;
}

bool AccountCache::is_promoted(const Prefix& client, Instant now) const {
  const auto lock = tables_->readers.read();
  bool promoted = false;
  tables_->promotions.visit_at(client, now, [&](const Promotion&) {
    promoted = true;
    return false;
  });
  return promoted;
}

std::vector<Promotion> AccountCache::promotions_of(std::string_view caller, Instant now) const {
  const auto lock = tables_->readers.read();
  return tables_->promotions.of(caller, now);
}

std::vector<std::string> AccountCache::promoted_tiers() const {
  const auto lock = tables_->readers.read();
  return tables_->promoted_tiers;
}

KeyTable AccountCache::key_snapshot() const {
  const auto lock = tables_->readers.read();
  return tables_->keys;
}

void AccountCache::visit_keys(const std::function<void(const KeyChange&)>& visit) const {
  key_snapshot().visit_all(visit);
}

std::vector<ApiKey> AccountCache::keys(std::string_view after_id, std::size_t at_most,
                                       const KeyTable::Filter& filter) const {
  return key_snapshot().page(after_id, at_most, filter);
}

std::vector<Tenant> AccountCache::tenants() const {
  std::vector<Tenant> tenants;
  {
    const std::scoped_lock lock(tables_->mutex);
    for (const auto& [id, tenant] : tables_->tenants) tenants.push_back(tenant.as_tenant(id));
  }
  std::ranges::sort(tenants, {}, &Tenant::id);
  return tenants;
}

std::vector<Ban> AccountCache::bans(Instant now) const {
  std::vector<Ban> bans;
  {
    const std::scoped_lock lock(tables_->mutex);
    tables_->visit_bans([&](const Ban& ban) {
      if (ends_at(ban) > now) bans.push_back(ban);
    });
  }
  std::ranges::sort(bans, {}, [](const Ban& ban) { return std::tie(ban.target, ban.automatic); });
  return bans;
}

std::vector<Promotion> AccountCache::promotions(Instant now) const {
  std::vector<Promotion> promotions;
  {
    const std::scoped_lock lock(tables_->mutex);
    tables_->promotions.visit_all([&](const Promotion& promotion) {
      if (promotion.expires_at > now) promotions.push_back(promotion);
    });
  }
  std::ranges::stable_sort(promotions, {}, &Promotion::client);
  return promotions;
}

AccountCache::Totals AccountCache::totals(Instant now) const {
  const Sizes held = sizes();
  Totals totals{.keys = held.keys, .tenants = held.tenants};
  const std::scoped_lock lock(tables_->mutex);
  tables_->visit_bans([&](const Ban& ban) { totals.bans += ends_at(ban) > now ? 1 : 0; });
  tables_->promotions.visit_all(
      [&](const Promotion& promotion) { totals.promotions += promotion.expires_at > now ? 1 : 0; });
  return totals;
}

AccountCache::Sizes AccountCache::sizes() const {
  const auto lock = tables_->readers.read();
  return {tables_->keys.size(), tables_->tenants.size(), tables_->manual_bans.all().size(),
          tables_->automatic_bans.all().size(), tables_->promotions.size()};
}

std::vector<Ban> AccountCache::bans_on(const Prefix& target, Instant now) const {
  std::vector<Ban> bans;
  const auto lock = tables_->readers.read();
  for (const bool automatic : {false, true}) {
    const Ban* ban = tables_->bans(automatic).find(target);
    if (ban != nullptr && ends_at(*ban) > now) bans.push_back(*ban);
  }
  return bans;
}

std::vector<Promotion> AccountCache::promotions_at(const Prefix& client, Instant now) const {
  std::vector<Promotion> promotions;
  const auto lock = tables_->readers.read();
  tables_->promotions.visit_at(client, now, [&](const Promotion& promotion) {
    promotions.push_back(promotion);
    return true;
  });
  return promotions;
}

void AccountCache::watch(Watcher watcher) {
  const std::scoped_lock lock(tables_->mutex);
  tables_->watchers.push_back(std::move(watcher));
}

void AccountCache::change_keys(std::vector<KeyChange> changes) {
  std::ranges::stable_sort(changes, {}, &KeyChange::id);
  const auto last_of_each = std::unique(changes.rbegin(), changes.rend(),
                                        [](const auto& a, const auto& b) { return a.id == b.id; });
  changes.erase(changes.begin(), last_of_each.base());
  change_sorted_keys(changes.size(), [&](std::size_t index) { return changes[index]; });
}

void AccountCache::change_sorted_keys(std::size_t count,
                                      const std::function<KeyChange(std::size_t)>& change_at) {
  if (count == 0) return;
  const std::scoped_lock lock(tables_->keys_mutex);
  KeyTable other = tables_->keys.with(count, change_at);
  // Declared last, so the old table is freed after the readers are let in again.
  const std::scoped_lock exclusive(tables_->readers);
  std::swap(tables_->keys, other);
}

void AccountCache::put_keys(std::span<const ApiKey> keys) {
  std::vector<KeyChange> changes(keys.size());
  std::ranges::transform(keys, changes.begin(), KeyChange::put);
  change_keys(std::move(changes));
}

void AccountCache::put_tenant(const Tenant& tenant) {
  CachedTenant cached(tenant);
  const std::scoped_lock lock(tables_->mutex);
  const std::scoped_lock exclusive(tables_->readers);
  tables_->tenants.insert_or_assign(tenant.id, std::move(cached));
}

void AccountCache::remove_tenant(std::string_view id) {
  const std::scoped_lock lock(tables_->mutex);
  const std::scoped_lock exclusive(tables_->readers);
  tables_->tenants.erase(id);
}

void AccountCache::put_bans(std::span<const Ban> bans) {
  tables_->change_and_tell(bans, [this](const Ban& ban) {
    tables_->bans(ban.automatic).put(ban);
    return ban.target;
  });
}

void AccountCache::remove_ban(const Prefix& target, bool automatic) {
  tables_->change_and_tell(std::span(&target, 1), [&](const Prefix& prefix) {
    tables_->bans(automatic).remove(prefix);
    return prefix;
  });
}

void AccountCache::put_promotions(std::span<const Promotion> promotions) {
  tables_->change_and_tell(promotions, [this](const Promotion& promotion) {
    tables_->promotions.put(promotion);
    return promotion.client;
  });
}

void AccountCache::remove_promotion(const Prefix& client, std::string_view caller) {
  tables_->change_and_tell(std::span(&client, 1), [&](const Prefix& prefix) {
    tables_->promotions.remove(prefix, std::string(caller));
    return prefix;
  });
}

void AccountCache::set_promoted_tiers(std::vector<std::string> tiers) {
  const std::scoped_lock lock(tables_->mutex);
  if (tiers == tables_->promoted_tiers) return;
  const std::scoped_lock exclusive(tables_->readers);
  tables_->promoted_tiers = std::move(tiers);
  ++promoted_tiers_version_;
}

void AccountCache::forget_expired(Instant now) {
  const std::scoped_lock lock(tables_->mutex);
  std::vector<std::pair<Prefix, bool>> bans;
  tables_->visit_bans([&](const Ban& ban) {
    if (remembered_until(ban) <= now) bans.emplace_back(ban.target, ban.automatic);
  });
  tables_->change_each(bans,
                       [this](const auto& ban) { tables_->bans(ban.second).remove(ban.first); });

  std::vector<std::pair<Prefix, std::string>> promotions;
  tables_->promotions.visit_all([&](const Promotion& promotion) {
    if (promotion.expires_at <= now) promotions.emplace_back(promotion.client, promotion.caller);
  });
  tables_->change_each(promotions, [this](const auto& promotion) {
    tables_->promotions.remove(promotion.first, promotion.second);
  });
}

}  // namespace headgate
