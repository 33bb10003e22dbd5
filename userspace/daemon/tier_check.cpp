#include "daemon/tier_check.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <map>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr const char* kTiersSetting = "tiers";

struct TierUse {
  std::size_t keys = 0;
  std::size_t tenants = 0;
};

std::map<std::string, TierUse> use_of_missing_tiers(const AccountCache& account_cache,
                                                    const Policy& policy) {
  std::map<std::string, TierUse> missing;
  const auto count = [&](std::string_view tier, std::size_t TierUse::* users) {
    if (!tier.empty() && !policy.tiers.contains(tier)) ++(missing[std::string(tier)].*users);
  };
  account_cache.visit_keys([&](const KeyChange& key) { count(key.tier, &TierUse::keys); });
  for (const Tenant& tenant : account_cache.tenants()) count(tenant.tier, &TierUse::tenants);
  return missing;
}

}  // namespace

TierNames tier_names(const Policy& policy) {
  TierNames names;
  for (const auto& [name, tier] : policy.tiers) names.insert(name);
  return names;
}

Warnings check_tiers_in_use(const AccountCache& account_cache, const TierNames& before,
                            const Policy& next) {
  Warnings warnings;
  std::vector<std::string> removed;
  for (const auto& [tier, use] : use_of_missing_tiers(account_cache, next)) {
    const std::string finding = fmt::format(
        "the configuration lacks the tier {}, which {} key{} and {} tenant{} use", quote(tier),
        use.keys, use.keys == 1 ? "" : "s", use.tenants, use.tenants == 1 ? "" : "s");
    if (before.contains(tier))
      removed.push_back(finding);
    else
      warnings.push_back(finding + "; on this host they count as having no tier");
  }
  if (removed.empty()) return warnings;
  throw InputError(
      fmt::format("{}", fmt::join(removed, "; ")),
      "put the tier back, and remove it once `key set`, `key import` or `tenant set` has "
      "moved them on the running daemon");
}

TierNames tiers_of_last_run(StateDatabase& database) {
  TierNames names;
  std::istringstream lines(database.setting(kTiersSetting));
  for (std::string name; std::getline(lines, name);) names.insert(name);
  return names;
}

void save_tiers_for_next_run(StateDatabase& database, const Policy& policy) {
  const std::string lines = fmt::format("{}", fmt::join(tier_names(policy), "\n"));
  std::vector<Record> none;
  try {
    if (database.setting(kTiersSetting) != lines)
      database.write_records(none, StateDatabase::Write::kOwn, {{kTiersSetting, lines}});
  } catch (const std::runtime_error& error) {
    spdlog::warn("cannot save the names of the tiers: {}", error.what());
  }
}

}  // namespace headgate
