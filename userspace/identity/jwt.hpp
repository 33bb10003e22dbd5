#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "config/policy.hpp"

namespace headgate {

// Who a verified token says that the caller is.
struct TokenIdentity {
  std::string user;
  std::string tenant;  // may be empty
  std::string tier;    // empty, or one of the policy's
  Instant expires_at = Instant::max();
  bool operator==(const TokenIdentity&) const = default;
};

enum class TokenFault : std::uint8_t {
  kMalformed,
  kIssuer,
  kAudience,
  kExpired,
  kNotYetValid,
  kNoUser,
  kNoKey,
  kSignature
};

// Cheap, and true of every JWT: a JSON object starts so in base64.
inline bool may_be_jwt(std::string_view credential) {
  return (credential.starts_with("ey") || credential.starts_with("ew")) &&
         credential.find('.') != std::string_view::npos;
}

// A JWT in the compact form (RFC 7519), taken apart. Nothing in it is verified.
struct Jwt {
  std::string_view signed_text;
  std::string signature;
  // Some libraries skip stray characters in a signature, so it is read as they would. One valid
  // token then has spellings without end.
  bool is_respelled = false;
  std::string algorithm;
  std::string key_id;
  json::object claims;

  static std::optional<Jwt> parse(std::string_view token);

  // Absent unless the claims are this issuer's, for its audience, in force, and name a user. Then
  // `fault` says why, unless the token is simply another issuer's.
  [[nodiscard]] std::optional<TokenIdentity> identity(const JwtIssuer& issuer, const Policy& policy,
                                                      Instant now, TokenFault& fault) const;
};

}  // namespace headgate
