#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "accounts/key_list.hpp"
#include "accounts/key_table.hpp"
#include "base/input_error.hpp"
#include "model/account_store.hpp"
#include "transport/sqlite/record.hpp"

namespace headgate {

struct AccountChanges {
  KeyList keys;
  std::vector<Tenant> tenants;
  std::vector<Ban> bans;
  // The keys that `keys` were derived from. If one that it changes has changed since, that is a
  // KeyConflict, since writing it would undo a suspension or a rotation.
  std::optional<KeyTable> based_on;
};

// What a host that joins a fleet does with the keys, tenants and bans that the fleet lacks.
enum class OwnRecords : std::uint8_t { kDrop, kMerge };

// An AccountStore as the daemon that owns it sees it.
class ManagedAccountStore : public AccountStore {
 public:
  // All or nothing, and however large it is, bans go on meanwhile.
  virtual void change(AccountChanges changes) = 0;

  // Each changes the record as the fleet has it, so that no change on another host is undone. For
  // that, `edit` may be called again; it throws to refuse. A key must exist, and a tenant need not.
  virtual std::optional<ApiKey> update_key(std::string_view id,
                                           const std::function<void(ApiKey&)>& edit) = 0;
  virtual Tenant update_tenant(std::string_view id, const std::function<void(Tenant&)>& edit) = 0;

  // When keys were last used on any host. The first tells the fleet, and the second raises each
  // time to the fleet's. They return false if the shared store is away.
  virtual bool share_last_uses(const LastUses& /*uses*/) { return true; }
  virtual bool read_shared_last_uses(LastUses& /*uses*/) { return true; }

  // To be called about once a second. It may wait for the disk.
  virtual void tick() {}

  // Empty unless this host has yet to get its fleet's keys for the first time. Never blocks.
  [[nodiscard]] virtual std::string why_not_ready() const { return {}; }

  // Told why this host must write nothing to the shared store, or an empty text when it may again.
  // Set it before start(). It is called on any thread.
  using MembershipWatcher = std::function<void(const std::string& why_not)>;
  virtual void watch_membership(const MembershipWatcher& /*watcher*/) {}

  // Makes this host one of the fleet in the shared store, and calls `joined` before the watcher
  // hears of it. Returns what it has dropped, or nothing if there is no other fleet to join.
  virtual std::optional<Warnings> join(OwnRecords /*own*/,
                                       const std::function<void()>& /*joined*/) {
    return std::nullopt;
  }
};

}  // namespace headgate
