#include "identity/credentials.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

// RFC 7617. Both are empty if the token is not base64.
std::pair<std::string, std::string> basic_credentials(std::string_view token) {
  std::string text(token.size(), '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                      reinterpret_cast<const unsigned char*>(token.data()),
                      static_cast<int>(token.size())) < 0)
    return {};
  text.resize(std::min(text.find('\0'), text.size()));
  const std::size_t colon = std::min(text.find(':'), text.size());
  return {text.substr(0, colon), text.substr(std::min(colon + 1, text.size()))};
}

}  // namespace

void OfferedKeys::look_up(const CheckRequest& request, const AccountCache& account_cache) {
  known.clear();
  guesses = 0;
  const auto is_known = [&](std::string_view secret) {
    std::optional<ApiKey> key = account_cache.key_by_secret(hash_secret(secret));
    if (!key) return false;
    if (std::ranges::count(known, key->id, &ApiKey::id) == 0) known.push_back(*std::move(key));
    return true;
  };
  // A secret may itself hold a space or a comma, so the whole is tried before its parts.
  const auto is_known_under_any_scheme = [&](std::string_view credential) {
    if (is_known(credential)) return true;
    const std::size_t space = credential.find_first_of(" \t");
    if (space == std::string_view::npos) return false;
    const std::string_view token = trim(credential.substr(space));
    if (!equal_ignoring_case(credential.substr(0, space), "Basic")) return is_known(token);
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
    if (known.empty()) ++guesses;
    return false;
  };
  const auto offer_list = [&](std::string_view list) {
    if (offer(list) || list.find(',') == std::string_view::npos) return;
    while (!list.empty()) {
      const std::string_view item = list.substr(0, list.find(','));
      list.remove_prefix(std::min(item.size() + 1, list.size()));
      offer(trim(item));
    }
  };
  offer_list(request.api_key);
  for (const std::string_view value : request.more_api_keys) offer_list(value);
}

}  // namespace headgate
