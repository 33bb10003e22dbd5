#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "accounts/key_list.hpp"
#include "base/input_error.hpp"
#include "model/account_store.hpp"

namespace headgate {

struct AccountChanges {
  KeyList keys;
  std::vector<Tenant> tenants;
  std::vector<Ban> bans;
};

// What a host that joins a fleet does with the keys, tenants and bans that the fleet lacks.
enum class OwnRecords : std::uint8_t { kDrop, kMerge };

// A AccountStore as the daemon that owns it sees it.
class ManagedAccountStore : public AccountStore {
 public:
  // All or nothing, and however large it is, bans go on meanwhile.
  virtual void change(AccountChanges changes) = 0;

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
