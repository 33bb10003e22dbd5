#include "daemon/account_fields.hpp"

#include <fmt/ranges.h>
#include <openssl/rand.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "base/text.hpp"
#include "daemon/control.hpp"

namespace headgate {
namespace {

template <std::size_t kBytes>
std::string random_token(std::string_view prefix) {
  std::array<unsigned char, kBytes> bytes{};
  if (RAND_bytes(bytes.data(), kBytes) != 1) throw std::runtime_error("cannot get random bytes");
  return fmt::format("{}{:02x}", prefix, fmt::join(bytes, ""));
}

}  // namespace

std::string new_key_id() { return random_token<8>("k_"); }

std::string new_secret() { return random_token<24>("hg_"); }

std::string known_tier(const Policy& policy, const std::string& name) {
  if (name.empty() || policy.tiers.contains(name)) return name;
  std::vector<std::string_view> all;
  std::vector<std::string_view> alike;
  for (const auto& [known, tier] : policy.tiers) {
    all.emplace_back(known);
    if (equal_ignoring_case(known, name)) alike.emplace_back(known);
  }
  if (alike.size() == 1) return std::string(alike.front());
  throw ControlError::invalid(fmt::format("unknown tier {}; the tiers are {}",
                                          quote_unless_secret(name), fmt::join(all, ", ")));
}

void refuse_secret_as_name(const Directory& directory, std::string_view what,
                           std::string_view text) {
  if (!text.empty() && directory.key_by_secret(hash_secret(text)))
    throw ControlError::invalid(fmt::format("the {} is the secret of a key", what));
}

}  // namespace headgate
