#include "identity/jwt.hpp"

#include <algorithm>
#include <span>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/base64.hpp"
#include "base/text.hpp"
#include "identity/caller.hpp"

namespace headgate {
namespace {

// The issuer's clock may be ahead of ours, and a token is used the moment that it is made.
constexpr Micros kIssuerClockSkew = std::chrono::minutes(1);
constexpr std::size_t kMaxClaimIdBytes = 512;

std::optional<json::object> decode_json_object(std::string_view encoded) {
  json::error_code error;
  json::value value = json::parse(base64_decode(encoded).value_or(""), error);
  if (error || !value.is_object()) return std::nullopt;
  return std::move(value.get_object());
}

// A name with dots is first tried whole, since some issuers name their claims by URLs.
const json::value* find_claim(const json::object& claims, std::string_view name) {
  if (name.empty()) return nullptr;
  const json::object* object = &claims;
  while (object != nullptr) {
    if (const json::value* whole = object->if_contains(name)) return whole;
    const json::value* inner = object->if_contains(take_item(name, "."));
    object = inner != nullptr ? inner->if_object() : nullptr;
  }
  return nullptr;
}

// A lone value stands for a list of one.
std::span<const json::value> claim_values(const json::value* claim) {
  if (claim == nullptr) return {};
  if (const json::array* list = claim->if_array()) return {list->data(), list->size()};
  return {claim, 1};
}

// Empty unless the claim is a text or a whole number, or a list that starts with one.
std::string id_in_claim(const json::value* claim) {
  const std::span<const json::value> values = claim_values(claim);
  if (values.empty()) return {};
  const json::value& value = values.front();
  if (value.is_int64() || value.is_uint64()) return json::serialize(value);
  if (!value.is_string()) return {};
  const std::string_view id = value.get_string();
  return id.size() > kMaxClaimIdBytes ? short_digest(id) : std::string(id);
}

// Absent if the claim is there and is no time.
std::optional<Instant> time_in_claim(const json::value* claim, Instant if_missing) {
  if (claim == nullptr) return if_missing;
  if (!claim->is_number()) return std::nullopt;
  constexpr double kLatestSeconds = 1e12;
  const std::chrono::duration<double> seconds(
      std::clamp(claim->to_number<double>(), 0.0, kLatestSeconds));
  return Instant(std::chrono::duration_cast<Micros>(seconds));
}

}  // namespace

std::optional<Jwt> Jwt::parse(std::string_view token) {
  const std::size_t first_dot = token.find('.');
  const std::size_t last_dot = token.rfind('.');
  if (first_dot == last_dot) return std::nullopt;
  const auto header = decode_json_object(token.substr(0, first_dot));
  // RFC 7515: a token with an extension that is not understood is refused.
  if (!header || header->contains("crit")) return std::nullopt;
  auto claims = decode_json_object(token.substr(first_dot + 1, last_dot - first_dot - 1));
  if (!claims) return std::nullopt;

  const std::string_view written = token.substr(last_dot + 1);
  std::string digits(written);
  std::erase_if(digits, [](unsigned char c) {
    return std::isalnum(c) == 0 &&
           std::string_view("-_+/").find(static_cast<char>(c)) == std::string_view::npos;
  });
  auto signature = base64_decode(digits);
  if (!signature || signature->empty()) return std::nullopt;
  const std::string_view algorithm = string_member(*header, "alg");
  return Jwt{.signed_text = token.substr(0, last_dot),
             .signature = *std::move(signature),
             .is_respelled = digits != written || digits.find_first_of("+/") != std::string::npos,
             // RFC 9864 names the curve instead.
             .algorithm =
                 algorithm == "Ed25519" || algorithm == "Ed448" ? "EdDSA" : std::string(algorithm),
             .key_id = std::string(string_member(*header, "kid")),
             .claims = *std::move(claims)};
}

std::optional<TokenIdentity> Jwt::identity(const JwtIssuer& issuer, const Policy& policy,
                                           Instant now, TokenFault& fault) const {
  const auto refuse = [&fault](TokenFault why) {
    fault = why;
    return std::nullopt;
  };
  if (string_member(claims, "iss") != issuer.issuer) return std::nullopt;
  const auto is_ours = [&](const json::value& audience) {
    return audience.is_string() &&
           std::ranges::count(issuer.audiences, std::string_view(audience.get_string())) != 0;
  };
  if (!issuer.audiences.empty() &&
      std::ranges::none_of(claim_values(claims.if_contains("aud")), is_ours))
    return refuse(TokenFault::kAudience);
  const auto expires_at = time_in_claim(claims.if_contains("exp"), Instant::max());
  const auto starts_at = time_in_claim(claims.if_contains("nbf"), now);
  if (!expires_at || *expires_at <= now) return refuse(TokenFault::kExpired);
  if (!starts_at || *starts_at > now + kIssuerClockSkew) return refuse(TokenFault::kNotYetValid);

  TokenIdentity identity{.user = id_in_claim(find_claim(claims, issuer.user_claim)),
                         .tenant = id_in_claim(find_claim(claims, issuer.tenant_claim)),
                         .expires_at = *expires_at};
  if (identity.user.empty()) return refuse(TokenFault::kNoUser);
  // A user's id is unique only at its issuer.
  if (issuer.issuer != policy.api.jwt.front().issuer) identity.user.insert(0, issuer.issuer + "#");
  for (const json::value& tier : claim_values(find_claim(claims, issuer.tier_claim))) {
    if (!tier.is_string() || !policy.tiers.contains(std::string_view(tier.get_string()))) continue;
    identity.tier = std::string_view(tier.get_string());
    break;
  }
  return identity;
}

}  // namespace headgate
