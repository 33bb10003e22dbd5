#include "identity/credentials.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/base64.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

// RFC 7617. Both are empty if the token is not base64.
std::pair<std::string, std::string> basic_credentials(std::string_view token) {
  const std::string text = base64_decode(token).value_or("");
  const std::size_t colon = std::min(text.find(':'), text.size());
  return {text.substr(0, colon), text.substr(std::min(colon + 1, text.size()))};
}

}  // namespace

void OfferedCredentials::look_up(const CheckRequest& request, const AccountCache& account_cache,
                                 TokenVerifier& verifier, Instant now) {
  keys.clear();
  tokens.clear();
  guesses = 0;
  has_unchecked_token = false;
  const auto is_known = [&](std::string_view secret) {
    const SecretHash digest = hash_secret(secret);
    if (std::optional<ApiKey> key = account_cache.key_by_secret(digest)) {
      if (end_of_secret(*key, digest) <= now) return false;
      if (std::ranges::count(keys, key->id, &ApiKey::id) == 0) keys.push_back(*std::move(key));
      return true;
    }
    if (!verifier.has_issuers() || !may_be_jwt(secret)) return false;
    const auto [identity, over_budget] = verifier.verify(secret, digest, request);
    has_unchecked_token |= over_budget;
    if (identity != nullptr && std::ranges::count(tokens, *identity) == 0)
      tokens.push_back(*identity);
    return identity != nullptr;
  };
  // A secret may itself hold a space or a comma, so the whole is tried before its parts. Not so a
  // token, which is long to hash.
  const auto is_known_under_any_scheme = [&](std::string_view credential) {
    std::string_view token = credential;
    const std::string_view scheme = take_item(token, " \t");
    token = trim(token);
    if (token.empty()) return is_known(credential);
    if (may_be_jwt(token)) return is_known(token) || is_known(credential);
    if (is_known(credential)) return true;
    if (!equal_ignoring_case(scheme, "Basic")) return is_known(token);
    // Some APIs take the key as the user, and some as the password.
    const auto [user, password] = basic_credentials(token);
    const bool user_is_known = is_known(user);
    return is_known(password) || user_is_known;
  };
  std::size_t offered = 0;
  const auto offer = [&](std::string_view credential) {
    if (credential.empty()) return false;
    if (++offered > kMaxCredentials) {
      throw RequestError("api_key",
                         fmt::format("the request offers over {} credentials", kMaxCredentials));
    }
    if (is_known_under_any_scheme(credential)) return true;
    if (keys.empty() && tokens.empty()) ++guesses;
    return false;
  };
  const auto offer_list = [&](std::string_view list) {
    if (offer(list) || list.find(',') == std::string_view::npos) return;
    while (!list.empty()) offer(take_item(list, ","));
  };
  offer_list(request.api_key);
  for (const std::string_view value : request.more_api_keys) offer_list(value);
}

void OfferedCredentials::identify(const CheckRequest& request, const Policy& policy,
                                  const AccountCache& account_cache,
                                  std::vector<Caller>& callers) const {
  std::size_t count = 0;
  const auto add = [&](const CheckRequest& identity, const ApiKey* key) {
    if (count == callers.size()) callers.emplace_back();
    callers[count++].identify(identity, key, policy, account_cache);
  };
  for (const ApiKey& key : keys) add(request, &key);
  for (const TokenIdentity& token : tokens) {
    add({.user = token.user,
         .tenant = request.tenant.empty() ? token.tenant : request.tenant,
         .tier = request.tier.empty() ? token.tier : request.tier,
         .ip = request.ip,
         .forwarded_for = request.forwarded_for,
         .target = request.target},
        nullptr);
  }
  // Otherwise a second credential, offered beside the one that the application goes by, would pay.
  const bool names_another =
      request.key_id.empty()
          ? keys.empty() && !request.user.empty() &&
                std::ranges::count(tokens, request.user, &TokenIdentity::user) == 0
          : std::ranges::count(keys, request.key_id, &ApiKey::id) == 0;
  if (count == 0 || names_another) add(request, nullptr);
  callers.resize(count);
}

}  // namespace headgate
