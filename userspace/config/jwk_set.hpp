#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct evp_pkey_st;

namespace headgate {

inline constexpr std::size_t kMaxJwks = 64;

// An issuer's public key (RFC 7517). Any thread may verify with it.
struct Jwk {
  std::string id;              // its "kid", which may be empty
  std::string_view algorithm;  // "RS256", "ES256" or "EdDSA": the key decides, never the token
  std::shared_ptr<evp_pkey_st> key;

  [[nodiscard]] bool verifies(std::string_view signed_text, std::string_view signature) const;
};

using JwkSet = std::vector<Jwk>;
using JwkSetPtr = std::shared_ptr<const JwkSet>;

// Passes over keys for other algorithms and uses, as RFC 7517 asks. Throws InputError with no place
// if none is left.
JwkSetPtr parse_jwk_set(std::string_view text);

}  // namespace headgate
