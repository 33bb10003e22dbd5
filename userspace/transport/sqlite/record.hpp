#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace headgate {

// The numbers are stored.
enum class RecordKind : std::uint8_t {
  kKey = 1,
  kTenant = 2,
  kManualBan = 3,
  kAutomaticBan = 4,
  kPromotion = 5,
  kTicketKey = 6,
  kPromotedTier = 7,
};

// Records stay stored this long after their `keep_until`, so that a clock that is ahead for a while
// deletes nothing that is still due.
inline constexpr std::chrono::days kExpiryGrace{7};

// One thing that the account store stores, in the form that SQLite and Redis share. Its bytes live
// elsewhere. Of two records of one identity, the one with the higher version counts.
struct Record {
  RecordKind kind{};
  std::string_view id;
  std::string_view value;          // empty: it was removed
  std::int64_t version = 0;        // when it was written, in microseconds since the epoch
  std::int64_t keep_until_us = 0;  // 0: for ever

  [[nodiscard]] std::pair<RecordKind, std::string_view> identity() const { return {kind, id}; }
  [[nodiscard]] bool removed() const { return value.empty(); }
  [[nodiscard]] bool replaces(std::string_view held_value, std::int64_t held_version) const {
    return version > held_version || (version == held_version && value != held_value);
  }
};

// When keys were last used, by id. The epoch stands for never.
using LastUses = std::map<std::string, std::chrono::sys_seconds, std::less<>>;

}  // namespace headgate
