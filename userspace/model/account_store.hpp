#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "model/records.hpp"

namespace headgate {

// A change could not be stored, or it is unknown whether it was.
class StoreUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The most that an account store holds. Each kind has its own room, so that what clients can cause
// never crowds out what an operator sets.
inline constexpr std::size_t kMaxKeys = 10'000'000;
inline constexpr std::size_t kMaxTenants = 1'000'000;
inline constexpr std::size_t kMaxManualBans = 250'000;
inline constexpr std::size_t kMaxAutomaticBans = 250'000;  // the remembered ones included
inline constexpr std::size_t kMaxPromotions = 250'000;
// Of an id, tier, tenant, reason or caller.
inline constexpr std::size_t kMaxRecordTextBytes = 4096;

// A change would pass one of those limits. Nothing was stored.
class AccountStoreFull : public StoreUnavailable {
 public:
  using StoreUnavailable::StoreUnavailable;
};

// The id or the secret belongs to another key. Nothing was stored.
class KeyConflict : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// How far a change has come.
enum class Reach : std::uint8_t {
  kEveryHost,  // also where there is no other host
  kThisHost,   // the shared store is away, and is told when it returns
};

struct BanRemoval {
  bool was_in_force = false;
  Reach reach = Reach::kEveryHost;
};

// The lasting home of what an AccountCache holds. A change blocks until it is stored and shows in
// this host's AccountCache, or throws. Any thread may call.
class AccountStore {
 public:
  virtual ~AccountStore() = default;

  // Starts following changes made elsewhere, and waits for one attempt at catching up with them.
  // No thread exists before this. Throws only if the shared store has a newer format.
  virtual void start() = 0;

  virtual void add_key(const ApiKey& key) = 0;
  // All or nothing. A key whose id exists is replaced.
  virtual void put_keys(std::span<const ApiKey> keys) = 0;
  virtual void put_tenant(const Tenant& tenant) = 0;
  // While a shared store is away, these three hold on this host and are sent later. Every other
  // change throws.
  virtual Reach put_bans(std::span<const Ban> bans) = 0;
  virtual BanRemoval remove_bans(const Prefix& target) = 0;
  virtual void put_promotions(std::span<const Promotion> promotions) = 0;

  // These return whether there was one.
  virtual bool remove_key(std::string_view id) = 0;
  virtual bool remove_tenant(std::string_view id) = 0;

  // Tells the fleet which tiers this host's edge rules name, in place of those of the last call.
  // Never blocks or throws. They reach every host's AccountCache::promoted_tiers().
  virtual void announce_promoted_tiers(const std::vector<std::string>& /*tiers*/) {}

  // The keys that tickets may be signed with, the one to sign with first. Never empty, never
  // blocks, and the hosts of one fleet agree on it.
  [[nodiscard]] virtual std::vector<SecretHash> ticket_keys() const = 0;

  // Why this host's copy is not in step with the shared store. Empty if it is, or there is none.
  [[nodiscard]] virtual std::string failure() const { return {}; }
};

}  // namespace headgate
