#include "counters/renames.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <set>
#include <utility>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "config/keywords.hpp"

namespace headgate {
namespace {

using Quotas = std::vector<const NamedQuota*>;
using QuotaPair = std::pair<const NamedQuota*, const NamedQuota*>;  // the old one and the new

constexpr std::string_view kTierPlace = "tier ";

// A sliding window weighs on the next, and a bucket may hold the count of many periods.
Micros longest_use_of(const Limit& limit) {
  const std::int64_t periods = 1 + limit.burst / std::max<std::int64_t>(limit.count, 1);
  return limit.period.length *
         std::clamp<std::int64_t>(periods, 2, 2 * kMaxPeriod / limit.period.length);
}

void add_quotas(std::vector<NamedQuota>& quotas, const std::vector<Limit>& limits,
                const std::string& place, const std::string& conditions,
                const std::string& total_subject) {
  for (const Limit& limit : limits) {
    if (!is_quota(limit)) continue;
    quotas.push_back(
        {.key{limit.counter_id, limit.per == Per::kTotal ? total_subject : ""},
         .name = limit.name,
         .place = place,
         .conditions = conditions,
         .tiers = fmt::format("{}", fmt::join(limit.tiers, " ")),
         .counts = fmt::format("{} {}", config::keyword(limit.per), limit.unit),
         .method = fmt::format("{} {}{}", config::keyword(limit.algorithm),
                               limit.period.length.count(), limit.period.calendar_month ? "m" : ""),
         .count = limit.count,
         .longest_use = longest_use_of(limit)});
  }
}

bool has_key(const CounterNames& names, const QuotaKey& key) {
  return std::ranges::find(names.quotas, key, &NamedQuota::key) != names.quotas.end();
}

Quotas quotas_missing_from(const CounterNames& names, const CounterNames& other) {
  Quotas missing;
  for (const NamedQuota& quota : names.quotas) {
    const auto is_same = [&](const NamedQuota& there) {
      return there.key == quota.key && there.place == quota.place && there.tiers == quota.tiers;
    };
    if (std::ranges::none_of(other.quotas, is_same)) missing.push_back(&quota);
  }
  return missing;
}

// Takes out the pairs in which each fits the other alone, and calls `paired` with them.
void take_unique_pairs(Quotas& gone, Quotas& added, const auto& fits, const auto& paired) {
  for (const NamedQuota* old_one : Quotas(gone)) {
    const auto fits_old = [&](const NamedQuota* one) { return fits(*old_one, *one); };
    if (std::ranges::count_if(added, fits_old) != 1) continue;
    const NamedQuota* new_one = *std::ranges::find_if(added, fits_old);
    if (std::ranges::count_if(gone, [&](auto* one) { return fits(*one, *new_one); }) != 1) continue;
    paired(*old_one, *new_one);
    std::erase(gone, old_one);
    std::erase(added, new_one);
  }
}

// As tiers_reached_by().
std::vector<std::string> tiers_of(const NamedQuota& quota) {
  std::vector<std::string> tiers;
  if (quota.place.starts_with(kTierPlace)) return {quota.place.substr(kTierPlace.size())};
  for (std::string_view rest = quota.tiers; !rest.empty();)
    tiers.emplace_back(take_item(rest, " "));
  return tiers;
}

std::string describe_quota(const NamedQuota& quota) {
  return fmt::format("{} of {}", quote(quota.name), printable(quota.place));
}

Warnings warn_of_empty_quotas(const Quotas& gone, const Quotas& added) {
  constexpr std::size_t kMostNamed = 3;
  Warnings warnings;
  for (const NamedQuota* new_one : added) {
    std::vector<std::string> candidates;
    for (const NamedQuota* old_one : gone) {
      if (old_one->counts == new_one->counts && candidates.size() < kMostNamed)
        candidates.push_back(describe_quota(*old_one));
    }
    if (candidates.empty()) continue;
    warnings.push_back(fmt::format(
        "the quota {} starts from zero for every caller, without the usage of {}. To keep that, go "
        "back to the previous configuration, then change one name at a time and nothing else",
        describe_quota(*new_one), fmt::join(candidates, " or ")));
  }
  return warnings;
}

json::value key_json(const QuotaKey& key) { return json::array{key.counter_id, key.total_subject}; }

QuotaKey key_from_json(const json::value& value) {
  return {value.at(0).to_number<std::uint64_t>(), text_of(value.at(1))};
}

}  // namespace

// The subjects are those of LimitList.
CounterNames CounterNames::of(const Policy& policy) {
  CounterNames names;
  for (const auto& [name, tier] : policy.tiers)
    add_quotas(names.quotas, tier.limits, std::string(kTierPlace) + name, "tier",
               "total:tier:" + name);
  add_quotas(names.quotas, policy.api.limits, "api.limits", "api", "total:api");
  for (const Route& route : policy.routes) {
    const std::string conditions =
        fmt::format("{}\n{}\n{}\n{}", fmt::join(route.methods, " "), fmt::join(route.hosts, " "),
                    route.path, route.action);
    add_quotas(names.quotas, route.limits, "route " + route.name, conditions,
               "total:route:" + route.name);
  }
  for (const EdgeRule& rule : policy.edge.rules) {
    if (!rule.limits.empty()) names.edge_rules.push_back(rule.name);
  }
  return names;
}

void CounterNames::add_rename(QuotaRename rename, Instant now) {
  if (rename.from == rename.to || rename.until <= now) return;
  rename.from_is_in_use = has_key(*this, rename.from);
  rename.may_stand_in = std::ranges::none_of(quotas, [&](const NamedQuota& quota) {
    return quota.key == rename.from && share_a_tier(tiers_of(quota), rename.tiers);
  });
  const auto known = std::ranges::find_if(renames, [&](const QuotaRename& it) {
    return it.from == rename.from && it.to == rename.to && it.tiers == rename.tiers;
  });
  if (known == renames.end()) return renames.push_back(std::move(rename));
  known->switch_at = std::max(known->switch_at, rename.switch_at);
  known->until = std::max(known->until, rename.until);
}

// With those from the names that its old one had `before`.
void CounterNames::add_renames_to(QuotaRename rename, const CounterNames& before, Instant now) {
  // A name that has yet to be switched to has no use.
  const auto standing_in = std::ranges::find_if(before.renames, [&](const QuotaRename& it) {
    return it.to == rename.from && it.switch_at > now && share_a_tier(it.tiers, rename.tiers);
  });
  if (standing_in != before.renames.end())
    rename = {standing_in->from, rename.to, standing_in->until, standing_in->switch_at,
              rename.tiers};
  for (const QuotaRename& earlier : before.renames) {
    if (earlier.to == rename.from && earlier.switch_at <= now)
      add_rename({earlier.from, rename.to, earlier.until, earlier.switch_at, rename.tiers}, now);
  }
  add_rename(std::move(rename), now);
}

void CounterNames::put_off_switches(Instant to, Instant now) {
  for (QuotaRename& rename : renames) {
    if (rename.switch_at <= now || rename.switch_at >= to) continue;
    rename.until += to - rename.switch_at;
    rename.switch_at = to;
  }
}

void CounterNames::take_up_renames_of(const CounterNames& fleets, Instant now) {
  for (const QuotaRename& rename : fleets.renames) {
    if (rename.switch_at > now) add_rename(rename, now);
  }
}

Warnings CounterNames::find_renames_since(const CounterNames& before, Instant now, Micros rollout) {
  take_up_renames_of(before, now);
  for (const QuotaRename& earlier : before.renames) {
    if (has_key(before, earlier.to) && has_key(*this, earlier.to)) add_rename(earlier, now);
  }
  std::vector<QuotaPair> pairs;
  const auto renamed = [&pairs](const NamedQuota& old_one, const NamedQuota& new_one) {
    if (old_one.key != new_one.key) pairs.emplace_back(&old_one, &new_one);
  };

  Quotas gone = quotas_missing_from(before, *this);
  Quotas added = quotas_missing_from(*this, before);
  std::set<const NamedQuota*> in_both;  // as far as their counters go
  for (const NamedQuota* one : gone) {
    if (has_key(*this, one->key)) in_both.insert(one);
  }
  for (const NamedQuota* one : added) {
    if (has_key(before, one->key)) in_both.insert(one);
  }
  const auto is_alike = [&](const NamedQuota& old_one, const NamedQuota& new_one) {
    if (old_one.counts != new_one.counts || old_one.method != new_one.method) return false;
    return old_one.place == new_one.place ||
           (old_one.conditions == new_one.conditions && !in_both.contains(&old_one) &&
            !in_both.contains(&new_one));
  };
  const auto has_same_name = [&](const NamedQuota& old_one, const NamedQuota& new_one) {
    return old_one.name == new_one.name && is_alike(old_one, new_one);
  };
  const auto has_same_count = [&](const NamedQuota& old_one, const NamedQuota& new_one) {
    return old_one.count == new_one.count && old_one.tiers == new_one.tiers &&
           is_alike(old_one, new_one);
  };
  const auto has_same_place = [&](const NamedQuota& old_one, const NamedQuota& new_one) {
    return old_one.place == new_one.place && is_alike(old_one, new_one);
  };
  take_unique_pairs(gone, added, has_same_name, renamed);
  take_unique_pairs(gone, added, has_same_count, renamed);
  take_unique_pairs(gone, added, has_same_place, renamed);
  take_unique_pairs(gone, added, is_alike, renamed);
  for (const auto& [old_one, new_one] : pairs) {
    spdlog::info("the quota {} has the usage of {}", describe_quota(*new_one),
                 describe_quota(*old_one));
    add_renames_to({.from = old_one->key,
                    .to = new_one->key,
                    .until = now + rollout + old_one->longest_use,
                    .switch_at = now + rollout,
                    .tiers = tiers_of(*new_one)},
                   before, now);
  }
  if (!pairs.empty()) put_off_switches(now + rollout, now);
  // A name that stands in goes on taking over the use of its own old names.
  for (const QuotaRename& earlier : before.renames) {
    const auto stands_in = [&](const QuotaRename& it) {
      return it.from == earlier.to && it.switch_at > now;
    };
    if (std::ranges::any_of(renames, stands_in)) add_rename(earlier, now);
  }
  std::erase_if(added, [&](const NamedQuota* one) { return in_both.contains(one); });
  return warn_of_empty_quotas(gone, added);
}

Warnings CounterNames::warn_of_edge_rules_since(const CounterNames& before) const {
  const auto missing_from = [](const CounterNames& names, const CounterNames& other) {
    std::vector<std::string> missing;
    for (const std::string& rule : names.edge_rules) {
      if (std::ranges::count(other.edge_rules, rule) == 0) missing.push_back(quote(rule));
    }
    return missing;
  };
  const std::vector<std::string> gone = missing_from(before, *this);
  const std::vector<std::string> added = missing_from(*this, before);
  if (gone.empty() || added.empty()) return {};
  return {
      fmt::format("the edge's buckets go by a rule's name, so those of {} start full, without "
                  "the usage of {}",
                  fmt::join(added, ", "), fmt::join(gone, ", "))};
}

std::string CounterNames::to_json() const {
  json::array quota_rows;
  for (const NamedQuota& quota : quotas) {
    quota_rows.push_back(json::array{key_json(quota.key), quota.name, quota.place, quota.conditions,
                                     quota.tiers, quota.counts, quota.method, quota.count,
                                     quota.longest_use.count()});
  }
  json::array rename_rows;
  for (const QuotaRename& rename : renames) {
    rename_rows.push_back(json::array{key_json(rename.from), key_json(rename.to),
                                      rename.until.time_since_epoch().count(),
                                      rename.switch_at.time_since_epoch().count(),
                                      json::array(rename.tiers.begin(), rename.tiers.end())});
  }
  return json::serialize(
      json::object{{"quotas", std::move(quota_rows)},
                   {"edge_rules", json::array(edge_rules.begin(), edge_rules.end())},
                   {"renames", std::move(rename_rows)}});
}

std::optional<CounterNames> CounterNames::from_json(std::string_view text) {
  try {
    const json::value stored = json::parse(text);
    CounterNames names;
    for (const json::value& row : stored.at("quotas").as_array()) {
      names.quotas.push_back({key_from_json(row.at(0)), text_of(row.at(1)), text_of(row.at(2)),
                              text_of(row.at(3)), text_of(row.at(4)), text_of(row.at(5)),
                              text_of(row.at(6)), row.at(7).as_int64(),
                              std::clamp(Micros(row.at(8).as_int64()), Micros(), 2 * kMaxPeriod)});
    }
    for (const json::value& rule : stored.at("edge_rules").as_array())
      names.edge_rules.push_back(text_of(rule));
    for (const json::value& row : stored.at("renames").as_array()) {
      names.renames.push_back({key_from_json(row.at(0)), key_from_json(row.at(1)),
                               Instant(Micros(row.at(2).as_int64())),
                               Instant(Micros(row.at(3).as_int64()))});
      for (const json::value& tier : row.at(4).as_array())
        names.renames.back().tiers.push_back(text_of(tier));
    }
    return names;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace headgate
