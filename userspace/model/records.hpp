#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "net/address.hpp"

namespace headgate {

// SHA-256. A secret is never kept in any other form.
using SecretHash = std::array<std::uint8_t, 32>;
SecretHash hash_secret(std::string_view secret);

struct ApiKey {
  std::string id;
  SecretHash secret_hash{};
  std::string tier;    // empty: the tenant's, else the default
  std::string tenant;  // may be empty
  Instant created_at;
  std::string terms;  // packed, and empty for most keys; see accounts/account_terms.hpp
  bool operator==(const ApiKey&) const = default;
};

// A key to put or remove, whose text lives elsewhere.
struct KeyChange {
  std::string_view id;
  std::string_view tier;
  std::string_view tenant;
  SecretHash secret_hash{};
  Instant created_at;
  bool removed = false;
  std::string_view terms;

  static KeyChange put(const ApiKey& key) {
    return {key.id, key.tier, key.tenant, key.secret_hash, key.created_at, false, key.terms};
  }
  [[nodiscard]] ApiKey to_key() const {
    return {std::string(id),     secret_hash, std::string(tier),
            std::string(tenant), created_at,  std::string(terms)};
  }
};

struct Tenant {
  std::string id;
  std::string tier;   // empty: the default
  std::string terms;  // as a key's
  bool operator==(const Tenant&) const = default;
};

enum class BanScope : std::uint8_t {
  kEverything,  // all packets and all requests
  kBanPorts,    // packets to bans.ports, and all requests
  kRequests,    // the client is behind a proxy, so its packets never arrive here
};

// A target has at most one manual and one automatic ban, and neither replaces the other.
struct Ban {
  Prefix target;
  bool automatic = false;
  BanScope scope = BanScope::kEverything;
  std::string reason;
  Instant created_at;
  std::optional<Instant> expires_at;  // absent: until lifted
  // Automatic bans only: which offence this is, from 1. The record outlives the ban until
  // `forget_at`, so that the next offence can be counted.
  int offence = 0;
  Instant forget_at;
};

// Instant::max() for a ban that lasts until it is lifted.
Instant ends_at(const Ban& ban);
Instant remembered_until(const Ban& ban);

// An address from which a caller was lately allowed. A client has one for each caller.
struct Promotion {
  Prefix client;
  std::string tier;
  std::string caller;  // its subject
  Instant expires_at;
};

}  // namespace headgate
