#include "api/admin/account_fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include <boost/algorithm/hex.hpp>

#include "base/input_error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace headgate {

std::string new_key_id() { return fmt::format("k_{:016x}", random_u64()); }

std::string new_secret() { return fmt::format("hg_{:02x}", fmt::join(random_bytes<24>(), "")); }

SecretHash parse_secret_hash(std::string_view text) {
  for (const std::string_view prefix : {"\\x", "0x", "sha256:"})
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  SecretHash hash;
  if (text.size() != 2 * hash.size() ||
      !std::ranges::all_of(text, [](unsigned char c) { return std::isxdigit(c) != 0; }))
    throw InputError("this sha256 is not 64 hexadecimal digits",
                     "give the unsalted SHA-256 of what clients send");
  boost::algorithm::unhex(text.begin(), text.end(), hash.begin());
  // It would match the empty password of any Basic credential.
  static const SecretHash of_nothing = hash_secret("");
  if (hash == of_nothing) throw InputError("this sha256 is that of an empty key", "remove the row");
  return hash;
}

std::string known_tier(const Policy& policy, const std::string& name) {
  if (name.empty() || policy.tiers.contains(name)) return name;
  std::vector<std::string_view> all;
  std::vector<std::string_view> alike;
  for (const auto& [known, tier] : policy.tiers) {
    all.emplace_back(known);
    if (equal_ignoring_case(known, name)) alike.emplace_back(known);
  }
  if (alike.size() == 1) return std::string(alike.front());
  throw HttpError::invalid(fmt::format("unknown tier {}; the tiers are {}",
                                       quote_unless_secret(name), fmt::join(all, ", ")));
}

void refuse_secret_as_name(const AccountCache& account_cache, std::string_view what,
                           std::string_view text) {
  if (account_cache.find_secret(text))
    throw HttpError::invalid(fmt::format("the {} is the secret of a key", what));
}

// Whoever has a leaked secret in hand needs its id.
HttpError no_such(const AccountCache& account_cache, std::string_view what, const std::string& id) {
  if (const auto key = account_cache.key_by_secret(hash_secret(id)))
    return HttpError::not_found(fmt::format(
        "there is no such {}: that is the secret of the key {}, not an id", what, quote(key->id)));
  return HttpError::not_found(fmt::format("there is no {} {}", what, quote_unless_secret(id)));
}

std::string_view take_verb(std::string& target, std::initializer_list<std::string_view> verbs) {
  const std::size_t slash = target.rfind('/');
  const auto* verb = std::ranges::find(verbs, std::string_view(target).substr(slash + 1));
  if (slash == 0 || slash == std::string::npos || verb == verbs.end())
    throw HttpError::not_found(
        fmt::format("POST takes an id and then /{}", fmt::join(verbs, ", /")));
  target.resize(slash);
  return *verb;
}

}  // namespace headgate
