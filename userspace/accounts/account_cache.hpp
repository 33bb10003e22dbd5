#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "accounts/account_terms.hpp"
#include "accounts/key_table.hpp"
#include "model/records.hpp"

namespace headgate {

inline constexpr std::size_t kShortestUsualSecretBytes = 16;

struct FoundSecret {
  std::string_view text;  // within what was searched
  SecretHash hash;
  ApiKey key;
};

// This host's copy of keys, tenants, bans and promotions. Decisions read it from any thread and
// never wait for a store; an AccountStore keeps it current.
class AccountCache {
 public:
  AccountCache();
  ~AccountCache();

  // Also by an old secret; end_of_secret() says whether that still works.
  [[nodiscard]] std::optional<ApiKey> key_by_secret(const SecretHash& hash) const;
  // The part of the text that is a stored key's secret: all of it, or else its first such word, as
  // in "Bearer SECRET".
  [[nodiscard]] std::optional<FoundSecret> find_secret(std::string_view text) const;
  [[nodiscard]] std::optional<ApiKey> key_by_id(std::string_view id) const;
  [[nodiscard]] std::optional<std::string> tier_of_tenant(std::string_view id) const;
  [[nodiscard]] std::optional<Tenant> tenant_by_id(std::string_view id) const;
  // Empty terms for a tenant that is not stored.
  void read_terms_of_tenant(std::string_view id, AccountTerms& terms) const;
  // Of the bans in force that cover the address, the one that lasts longest.
  [[nodiscard]] std::optional<Ban> ban_covering(Address address, Instant now) const;
  [[nodiscard]] std::optional<Ban> manual_ban_covering(Address address, Instant now) const;
  // In force, or expired and not yet forgotten.
  [[nodiscard]] std::optional<Ban> last_automatic_ban(const Prefix& target, Instant now) const;
  [[nodiscard]] bool is_promoted(const Prefix& client, Instant now) const;
  [[nodiscard]] std::vector<Promotion> promotions_of(std::string_view caller, Instant now) const;

  // The tiers that the edge rules of any host of the fleet name, in order. Without a fleet there
  // are none. Read the version first: it grows after each change, and costs one atomic load.
  [[nodiscard]] std::vector<std::string> promoted_tiers() const;
  [[nodiscard]] std::uint64_t promoted_tiers_version() const { return promoted_tiers_version_; }

  [[nodiscard]] KeyTable key_snapshot() const;
  // The keys of one moment, in order of id. It holds no lock meanwhile.
  void visit_keys(const std::function<void(const KeyChange&)>& visit) const;
  // In order of id, starting after `after_id`.
  [[nodiscard]] std::vector<ApiKey> keys(std::string_view after_id, std::size_t at_most,
                                         const KeyTable::Filter& filter = {}) const;
  [[nodiscard]] std::vector<Tenant> tenants() const;
  [[nodiscard]] std::vector<Ban> bans(Instant now) const;
  [[nodiscard]] std::vector<Promotion> promotions(Instant now) const;

  struct Totals {
    std::size_t keys = 0;
    std::size_t tenants = 0;
    std::size_t bans = 0;
    std::size_t promotions = 0;
  };
  [[nodiscard]] Totals totals(Instant now) const;

  // The bans in force on exactly this target, and the promotions of exactly this client.
  [[nodiscard]] std::vector<Ban> bans_on(const Prefix& target, Instant now) const;
  [[nodiscard]] std::vector<Promotion> promotions_at(const Prefix& client, Instant now) const;

  // Told, on the writer's thread and with no lock held, whose bans or promotions have changed.
  // Expiry is not a change.
  using Watcher = std::function<void(std::span<const Prefix> changed)>;
  void watch(Watcher watcher);

  // What is held, the expired included. Unlike totals(), it costs nothing.
  struct Sizes {
    std::size_t keys = 0;
    std::size_t tenants = 0;
    std::size_t manual_bans = 0;
    std::size_t automatic_bans = 0;
    std::size_t promotions = 0;
  };
  [[nodiscard]] Sizes sizes() const;

  // For the AccountStore. A put replaces the record of the same identity. The keys of one call
  // appear at one moment, and of several changes to one id the last counts.
  void change_keys(std::vector<KeyChange> changes);
  // The same for changes to distinct ids, in order of id, which need not all be in memory at once.
  void change_sorted_keys(std::size_t count,
                          const std::function<KeyChange(std::size_t)>& change_at);
  void put_keys(std::span<const ApiKey> keys);
  void put_tenant(const Tenant& tenant);
  void remove_tenant(std::string_view id);
  void put_bans(std::span<const Ban> bans);
  void remove_ban(const Prefix& target, bool automatic);
  void put_promotions(std::span<const Promotion> promotions);
  void remove_promotion(const Prefix& client, std::string_view caller);
  void set_promoted_tiers(std::vector<std::string> tiers);
  void forget_expired(Instant now);

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
  std::atomic<std::uint64_t> promoted_tiers_version_ = 0;
};

}  // namespace headgate
