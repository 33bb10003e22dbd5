#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "accounts/account_cache.hpp"
#include "accounts/managed_account_store.hpp"
#include "accounts/record_batch.hpp"

namespace headgate {

// The rules of an account store, wherever it is stored: what conflicts, and how much it holds.
class CheckedAccountStore : public ManagedAccountStore {
 public:
  void add_key(const ApiKey& key) final;
  void put_keys(std::span<const ApiKey> keys) final;
  void change(AccountChanges changes) final;
  std::optional<ApiKey> update_key(std::string_view id,
                                   const std::function<void(ApiKey&)>& edit) final;
  Tenant update_tenant(std::string_view id, const std::function<void(Tenant&)>& edit) final;
  void put_tenant(const Tenant& tenant) final;
  Reach put_bans(std::span<const Ban> bans) final;
  void put_promotions(std::span<const Promotion> promotions) final;
  bool remove_key(std::string_view id) final;
  bool remove_tenant(std::string_view id) final;
  BanRemoval remove_bans(const Prefix& target) final;

 protected:
  enum class Change : std::uint8_t {
    kKeys,        // no other change of keys may come between the check and the storing
    kTenants,     // the same for tenants
    kEverything,  // as kKeys, with records of other kinds
    kUrgent,      // bans and promotions: better held by one host than by none
  };
  // Looks at the account cache, which is then current. It throws to refuse the change, and returns
  // false if there is nothing to do. It may be called several times.
  using Check = std::function<bool()>;

  CheckedAccountStore(AccountCache& account_cache, Clock clock)
      : account_cache_(account_cache), clock_(std::move(clock)) {}

  // Nothing if the check last returned false.
  virtual std::optional<Reach> commit(const RecordBatch& batch, Change change,
                                      const Check& check) = 0;

  AccountCache& account_cache_;
  Clock clock_;

 private:
  // Afterwards the account cache has what the fleet has.
  void catch_up();
  // Returns false if `is_current` did.
  bool commit_tenant(const Tenant& tenant, const Check& is_current);
  void check_unchanged_since(const KeyTable& based_on, const RecordBatch& batch) const;
  void check_keys(const RecordBatch& batch) const;
  void check_room_for(std::span<const Ban> bans, Instant now) const;
};

}  // namespace headgate
