#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/text.hpp"
#include "config/host_pattern.hpp"
#include "config/jwk_set.hpp"
#include "config/load_policy.hpp"
#include "fuzz/targets.hpp"
#include "identity/jwt.hpp"

namespace headgate::fuzz {
namespace {

// The input is the header and the claims, a line each, so that mutations reach the JSON.
bool check_jwt(std::string_view input) {
  static const PolicyPtr policy = parse_policy(R"(api: {jwt: [
      {issuer: i, audience: a, keys: "https://i.example/", tenant: org.id, tier: plan}]})")
                                      .policy;
  require(base64_decode(base64_encode(input)) == input, "base64 round-trips");
  if (const auto raw = Jwt::parse(input))
    require(input.starts_with(raw->signed_text), "what is signed is the token's start");
  const std::string_view header = take_item(input, "\n");
  const std::string token = fmt::format("{}.{}.c2ln", base64_encode(header), base64_encode(input));
  const auto jwt = Jwt::parse(token);
  if (!jwt) return false;
  const Instant now{std::chrono::seconds(1'800'000'000)};
  TokenFault fault{};
  if (const auto identity = jwt->identity(policy->api.jwt.front(), *policy, now, fault)) {
    require(!identity->user.empty() && identity->expires_at > now, "a good token is in force");
    require(identity->tier.empty() || policy->tiers.contains(identity->tier), "its tier exists");
  }
  return true;
}

bool check_key_set_text(std::string_view input) {
  const auto keys = unless_refused([&] { return parse_jwk_set(input); });
  if (!keys) return false;
  require(!(*keys)->empty() && (*keys)->size() <= kMaxJwks, "a key set is bounded");
  for (const Jwk& key : **keys)
    require(!key.verifies(input, input.substr(0, 64)), "no text is its own signature");
  return true;
}

bool check_host(std::string_view input) {
  const auto name = host_name(input);
  if (!name) return false;
  require(input.starts_with(*name) && host_name(*name) == name, "a host's name is its own name");
  require(host_matches(lowercase(*name), *name), "a name matches itself in any case");
  require(!host_matches("*." + lowercase(*name), *name), "a wildcard needs one more label");
  return true;
}

}  // namespace

Target jwts() {
  const std::string header = "{\"alg\":\"ES256\",\"kid\":\"k\"}\n";
  return {"jwts",
          check_jwt,
          {header + R"({"iss":"i","aud":"a","sub":"ann","exp":1900000000,"nbf":1.7e9})",
           header + R"({"iss":"i","aud":["b","a"],"sub":7,"org":{"id":"x"},"plan":["pro"]})"},
          {"1e308", "-1", "null", "[", "]", "\"exp\":", "\"crit\":1,", ".", "="}};
}

Target key_sets() {
  // The generator of P-256, and bytes that stand for the other keys.
  const std::string ec =
      R"({"kty":"EC","crv":"P-256","x":"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY",)"
      R"("y":"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"})";
  const std::string okp =
      fmt::format(R"({{"kty":"OKP","crv":"Ed25519","kid":"a","x":"{}"}})", std::string(43, 'X'));
  const std::string rsa =
      fmt::format(R"({{"kty":"RSA","use":"sig","e":"AQAB","n":"{}"}})", std::string(344, 'x'));
  return {"key_sets",
          check_key_set_text,
          {ec, rsa, fmt::format(R"({{"keys":[{},{},{}]}})", ec, okp, rsa)},
          {"AAAA", "=", "Ed448", "\"alg\":\"RS256\",", "null"}};
}

Target hosts() {
  return {"hosts",
          check_host,
          {"a.Shop.example:443", "shop.example.", "[2001:db8::1]:80", "192.0.2.1"},
          {".", ":", "[", "]", ",", "%2e", "@"}};
}

}  // namespace headgate::fuzz
