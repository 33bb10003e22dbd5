#include "api/admin/account_fields.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "base/random.hpp"
#include "base/text.hpp"
#include "transport/http/http.hpp"

namespace headgate {

std::string new_key_id() { return fmt::format("k_{:016x}", random_u64()); }

std::string new_secret() { return fmt::format("hg_{:02x}", fmt::join(random_bytes<24>(), "")); }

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
  if (!text.empty() && account_cache.key_by_secret(hash_secret(text)))
    throw HttpError::invalid(fmt::format("the {} is the secret of a key", what));
}

}  // namespace headgate
