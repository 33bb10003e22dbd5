#include "daemon/tier_check.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "limiter/custom_limits.hpp"

namespace headgate {
namespace {

constexpr const char* kTiersSetting = "tiers";

struct AccountCount {
  std::size_t keys = 0;
  std::size_t tenants = 0;

  [[nodiscard]] std::string in_words() const {
    return fmt::format("{} key{} and {} tenant{}", keys, keys == 1 ? "" : "s", tenants,
                       tenants == 1 ? "" : "s");
  }
};

std::map<std::string, AccountCount> use_of_missing_tiers(const AccountCache& account_cache,
                                                         const Policy& policy) {
  std::map<std::string, AccountCount> missing;
  const auto count = [&](std::string_view tier, std::size_t AccountCount::* users) {
    if (!tier.empty() && !policy.tiers.contains(tier)) ++(missing[std::string(tier)].*users);
  };
  account_cache.visit_keys([&](const KeyChange& key) { count(key.tier, &AccountCount::keys); });
  for (const Tenant& tenant : account_cache.tenants()) count(tenant.tier, &AccountCount::tenants);
  return missing;
}

// They stay stored, so putting the limit back puts them in force again.
Warnings overrides_without_effect(const AccountCache& account_cache, const Policy& policy) {
  const std::vector<const Limit*> limits = limits_of_policy(policy);
  std::map<std::string, AccountCount> idle;
  const auto count = [&](std::string_view terms, std::size_t AccountCount::* users) {
    for (const LimitOverride& custom : AccountTerms(terms).limits) {
      const auto is_overridden = [&](const Limit* limit) {
        return limit->name == custom.name && is_of_same_kind(custom, *limit);
      };
      if (std::ranges::none_of(limits, is_overridden)) ++(idle[custom.name].*users);
    }
  };
  account_cache.visit_keys([&](const KeyChange& key) { count(key.terms, &AccountCount::keys); });
  for (const Tenant& tenant : account_cache.tenants()) count(tenant.terms, &AccountCount::tenants);
  Warnings warnings;
  for (const auto& [name, use] : idle) {
    warnings.push_back(fmt::format(
        "the configuration lacks the limit {}, which {} override; put it back, or remove the "
        "overrides with --limit {}=",
        quote(name), use.in_words(), printable(name)));
  }
  return warnings;
}

}  // namespace

TierNames tier_names(const Policy& policy) {
  TierNames names;
  for (const auto& [name, tier] : policy.tiers) names.insert(name);
  return names;
}

Warnings check_tiers_in_use(const AccountCache& account_cache, const TierNames& before,
                            const Policy& next) {
  Warnings warnings = overrides_without_effect(account_cache, next);
  std::vector<std::string> removed;
  for (const auto& [tier, use] : use_of_missing_tiers(account_cache, next)) {
    const std::string finding = fmt::format("the configuration lacks the tier {}, which {} use",
                                            quote(tier), use.in_words());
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
