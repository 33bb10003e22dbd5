#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "config/jwk_set.hpp"
#include "identity/jwt.hpp"
#include "model/decision.hpp"
#include "model/records.hpp"

namespace headgate {

class RemoteKeySets;

// Bounds the signatures that one thread checks in vain. Each client has one a second to itself, by
// a keyed hash of its address, and beyond that all share a few hundred.
class FailedSignatureBudget {
 public:
  static constexpr int kSharedPerSecond = 500;

  FailedSignatureBudget();
  [[nodiscard]] bool has_room(std::string_view client, Instant now);
  void spend(std::string_view client);

 private:
  static constexpr std::size_t kSlots = 1024;
  [[nodiscard]] std::size_t slot_of(std::string_view client) const;

  std::uint64_t seed_;
  std::int64_t second_ = 0;
  int shared_spent_ = 0;
  std::array<bool, kSlots> own_spent_{};
};

// Verifies JWTs for one thread and one policy, and caches those that are good.
class TokenVerifier {
 public:
  static constexpr std::size_t kTokensPerGeneration = 50'000;

  struct Outcome {
    const TokenIdentity* identity = nullptr;  // lasts until the next call; null for a bad token
    bool over_budget = false;                 // it may be good, but was not checked
  };

  // `remote` may be null, and then keys at a URL are unknown. Both must outlive it.
  TokenVerifier(const Policy& policy, RemoteKeySets* remote, Clock clock);

  [[nodiscard]] bool has_issuers() const { return !policy_.api.jwt.empty(); }
  // `digest` is the token's SHA-256.
  Outcome verify(std::string_view token, const SecretHash& digest, const CheckRequest& request);

 private:
  struct DigestHash {
    std::size_t operator()(const SecretHash& digest) const;
  };
  using Cache = boost::unordered_flat_map<SecretHash, TokenIdentity, DigestHash>;

  void take_up_changed_keys();
  Outcome verify_uncached(std::string_view token, const SecretHash& digest,
                          const CheckRequest& request, Instant now);
  Outcome refuse(TokenFault fault, Instant now);
  const TokenIdentity* remember(const SecretHash& digest, TokenIdentity identity);

  const Policy& policy_;
  RemoteKeySets* remote_;
  Clock clock_;
  std::optional<std::uint64_t> remote_version_;
  std::vector<JwkSetPtr> keys_;  // of each issuer
  // Two generations approximate LRU: a token in use moves to the newer, and the older is dropped.
  Cache newer_;
  Cache older_;
  FailedSignatureBudget budget_;
  std::map<TokenFault, Instant> logged_at_;
};

}  // namespace headgate
