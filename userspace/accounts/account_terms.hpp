#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/limit.hpp"
#include "model/records.hpp"

namespace headgate {

inline constexpr std::size_t kMaxLimitOverrides = 32;
inline constexpr std::size_t kMaxOldSecrets = 8;
// Room for the most of each.
inline constexpr std::size_t kMaxTermsBytes = 16 << 10;

// One customer's rate for the limits of this name.
struct LimitOverride {
  std::string name;
  std::string rate;  // as the operator wrote it
  std::int64_t count = 0;
  Period period;  // of length 0 for a number of slots
};

// What a rotation has replaced. It is remembered after its end, so that no import brings it back.
struct OldSecret {
  SecretHash hash{};
  Instant ends_at;
};

// What a key or a tenant has beyond its tier. Most have none of it, so records hold it packed, and
// then it takes no room.
struct AccountTerms {
  bool suspended = false;
  std::vector<LimitOverride> limits;

  // Of a key.
  std::optional<Instant> expires_at;
  std::vector<OldSecret> old_secrets;  // oldest first

  // Of a tenant.
  std::optional<std::chrono::year_month_day> cycle_start;
  std::string timezone;
  const TimeZone* zone = nullptr;  // not stored: AccountCache looks it up

  AccountTerms() = default;
  explicit AccountTerms(std::string_view packed) { unpack(packed); }

  // These two keep the memory. unpack() throws DamagedRecord.
  void clear();
  void unpack(std::string_view packed);
  [[nodiscard]] std::string packed() const;

  [[nodiscard]] const LimitOverride* override_of(std::string_view limit) const;
  [[nodiscard]] bool is_expired(Instant now) const { return expires_at && *expires_at <= now; }
};

std::string with_suspension(std::string_view packed_terms, bool suspended);

// When one of the key's secrets stops being its secret: Instant::max() for the current one.
Instant end_of_secret(const ApiKey& key, const SecretHash& hash);

// Gives the key a new secret. None of the earlier ones lasts beyond `overlap_ends_at`. Throws
// InputError if more than kMaxOldSecrets would still work.
void rotate_secret(ApiKey& key, const SecretHash& hash, Instant overlap_ends_at, Instant now);

}  // namespace headgate
