#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "accounts/fleet_link.hpp"
#include "daemon/staged_restore.hpp"

namespace headgate {

// The copy of a staged restore in the fleet's Redis, from which another host finishes it if its own
// has crashed. All but the lease's functions throw std::runtime_error if Redis fails.
class SharedRestore {
 public:
  SharedRestore(redis::BlockingClient& redis, const std::string& prefix);

  void write(const StagedRestore& staged);
  void mark_committed(std::uint64_t id);
  // The latest, unless it is closed.
  [[nodiscard]] std::optional<StagedRestore> read();
  // No host will apply it again, which would undo a reset.
  void close(std::uint64_t id);
  [[nodiscard]] bool is_closed(std::uint64_t id);
  // Whether there is one that no host is working on.
  [[nodiscard]] bool is_abandoned();

  // The lease says that this host is working on one. It lapses unless renew_lease() is called about
  // once a second, which any thread may do.
  void take_lease();
  void renew_lease();
  void release_lease();

 private:
  redis::Reply require(std::vector<std::string> words);
  void attempt(std::vector<std::string> words);
  [[nodiscard]] std::string key_of(std::uint64_t id, const char* suffix) const;

  redis::BlockingClient& redis_;
  const std::string latest_key_;
  const std::string lease_key_ = latest_key_ + ":lease";
  std::atomic<bool> has_lease_ = false;
};

}  // namespace headgate
