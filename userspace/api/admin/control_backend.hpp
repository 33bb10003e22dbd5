#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/input_error.hpp"
#include "base/json.hpp"
#include "net/address_set.hpp"

namespace headgate {

// Commands that can wait for the same thing share a thread, so a slow one holds up only its kind.
enum class ControlQueue : std::uint8_t {
  kStatus,    // the edge, briefly
  kLookups,   // the counter store, or a long listing
  kBans,      // the account store and the edge
  kAccounts,  // the last step of an import
  kBulk,      // their own size
  kHistory,   // the disk, and Redis
  kReload,    // the edge's new tables
};

// All that the control routes need of the running daemon. Any queue may call.
class ControlBackend {
 public:
  // While a task of kAccounts or kBulk runs, no reload removes a tier.
  virtual void post(ControlQueue queue, std::function<void()> task) = 0;

  virtual json::value status() = 0;
  virtual json::value stats() = 0;
  virtual json::value top() = 0;
  virtual json::value floods() = 0;
  virtual Warnings reload() = 0;  // on kReload only
  // Returns the interfaces.
  virtual std::vector<std::string> detach() = 0;

  // On return the edge has every ban that is stored, or the warning says why not.
  virtual Warnings sync_bans_to_edge() = 0;
  [[nodiscard]] virtual AddressSet store_addresses() const = 0;

  virtual std::string back_up(bool with_quotas) = 0;
  // Returns the counts. Throws InputError for a backup that it refuses.
  virtual json::object restore(std::string bytes, bool force) = 0;
  // Returns what was dropped, or nothing if there is no other fleet to join.
  virtual std::optional<Warnings> join_fleet(bool merge) = 0;

 protected:
  ~ControlBackend() = default;
};

}  // namespace headgate
