#include "config/limit_reader.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/time_zone.hpp"
#include "config/keywords.hpp"
#include "config/quantities.hpp"

namespace headgate::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxLimitsPerList = 64;

void read_concurrency(const Mapping& keys, const Value& slots, Limit& limit) {
  keys.forbid({"rate", "burst", "algorithm", "unit", "refund", "timezone"},
              "does not apply to a concurrency limit");
  limit.algorithm = Algorithm::kConcurrency;
  limit.count = limit.burst = slots.count(0, kMaxSlots);
  // No ticket outlives an hour, so nothing could free the slot after that.
  const auto timeout = keys.find("timeout");
  limit.period.length = timeout ? timeout->duration(1ms, 1h) : 1min;
}

Limit read_rate_limit(const Mapping& keys) {
  const Value rate = keys.require("rate", R"(add "rate: 60/min", or "concurrent: 20")");
  keys.forbid({"timeout"}, "applies only to a concurrency limit");
  Limit limit = read_rate(rate);
  const auto burst = keys.find("burst");
  if (burst) limit.algorithm = Algorithm::kTokenBucket;
  if (const auto algorithm = keys.find("algorithm"))
    limit.algorithm = algorithm->choice<Algorithm>(kAlgorithmWords);
  if (limit.algorithm != Algorithm::kFixedWindow) limit.period.calendar_month = false;
  if (limit.algorithm != Algorithm::kTokenBucket && limit.algorithm != Algorithm::kLeakyBucket)
    keys.forbid({"burst"}, "applies only to token-bucket and leaky-bucket");
  if (limit.count == 0) keys.forbid({"burst"}, "does not apply to a rate of 0, which refuses all");
  if (burst) limit.burst = burst->count(1, kMaxAmount);
  if (limit.algorithm == Algorithm::kSlidingLog && limit.count > kMaxLogCount) {
    rate.fail(fmt::format("a sliding-log holds at most {} a period", kMaxLogCount),
              "use sliding-window, which keeps two counters instead of every request");
  }
  if (!turns_at_midnight(limit))
    keys.forbid({"timezone"}, "applies only to a fixed window of whole days or a month");
  if (const auto zone = keys.find("timezone"))
    limit.period.calendar.zone = zone->parse(TimeZone::parse);
  if (const auto unit = keys.find("unit")) limit.unit = unit->name();
  return limit;
}

std::string period_label(const Limit& limit) {
  if (limit.algorithm == Algorithm::kConcurrency) return "concurrent";
  if (limit.period.calendar_month) return "month";
  const Micros length = limit.period.length;
  const std::initializer_list<std::pair<Micros, std::string_view>> units = {
      {24h, "day"}, {1h, "h"}, {1min, "min"}, {1s, "s"}, {1ms, "ms"}};
  for (const auto& [unit, label] : units) {
    if (length == unit) return std::string(label);
    if (length % unit == Micros::zero()) return fmt::format("{}{}", length / unit, label);
  }
  return fmt::format("{}us", length.count());
}

// "free-min", "login-target-15min", "chat-tenant-tokens-month".
std::string generated_name(const Limit& limit, const Scope& scope) {
  std::string name = scope.name;
  if (limit.per != Per::kCaller) name += fmt::format("-{}", keyword(limit.per));
  if (!limit.unit.empty()) name += "-" + limit.unit;
  return name + "-" + period_label(limit);
}

}  // namespace

Limit read_rate(const Value& value) {
  const Rate rate = value.parse(parse_rate);
  if (rate.of == Rate::Of::kPackets || rate.of == Rate::Of::kBytes) {
    value.fail(fmt::format("rate {} counts traffic, which only edge.rules can do", value.quoted()),
               R"(write a plain count, such as "60/min")");
  }
  return {
      .algorithm = rate.calendar == Rate::Calendar::kNone ? Algorithm::kTokenBucket
                                                          : Algorithm::kFixedWindow,
      .count = rate.count,
      .burst = rate.count,
      .period = {.length = rate.period, .calendar_month = rate.calendar == Rate::Calendar::kMonth}};
}

// Stored in Redis and SQLite: a change to this text or hash would reset everyone's quotas. No
// field can hold a newline. All tiers share one scope, so use carries over from one to another.
std::uint64_t counter_id(const Limit& limit, const Scope& scope) {
  const std::array<std::string, 4> scopes{"api", "tier", "route " + scope.name, "bans"};
  const bool has_period = limit.algorithm != Algorithm::kConcurrency;
  const std::string period = limit.period.calendar_month
                                 ? "month"
                                 : std::to_string(has_period ? limit.period.length.count() : 0);
  const std::string text =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n", scopes[static_cast<std::size_t>(scope.kind)],
                  limit.name, keyword(limit.per), limit.unit, period, keyword(limit.algorithm));
  return XXH3_64bits(text.data(), text.size());
}

StatusSet read_statuses(const Value& list) {
  StatusSet statuses;
  for (const Value& item : list.items()) {
    const std::string text = lowercase(item.text());
    const std::size_t dash = text.find('-');
    std::string low(trim(text.substr(0, dash)));
    std::string high(dash == std::string::npos ? low : trim(text.substr(dash + 1)));
    if (low.ends_with("xx")) low.replace(low.size() - 2, 2, "00");
    if (high.ends_with("xx")) high.replace(high.size() - 2, 2, "99");
    const auto first = parse_number<std::uint16_t>(low);
    const auto last = parse_number<std::uint16_t>(high);
    if (!first || !last || *first < 100 || *first > *last || *last >= statuses.size()) {
      item.fail(fmt::format("{} is not an HTTP status", item.quoted()),
                "write a status, a class or a range, such as [404, 5xx, 400-403]");
    }
    for (std::size_t status = *first; status <= *last; ++status) statuses.set(status);
  }
  return statuses;
}

std::vector<Limit> LimitReader::read(const Value& list, const Scope& scope) {
  std::vector<Limit> limits;
  if (list.is_word("unlimited")) return limits;
  for (const Value& item : list.items(kMaxLimitsPerList)) {
    Limit limit = read_one(item, scope);
    limit.counter_id = counter_id(limit, scope);
    if (scope.kind == Scope::Kind::kTier) limit.own_tier = scope.name;
    if (!limit.name.empty() && !claim(limit.name, limit, scope)) {
      item.fail(
          fmt::format("another limit named {} can apply to the same request", quote(limit.name)),
          "rename one of them");
    }
    if (std::ranges::any_of(limits, [&](const Limit& earlier) {
          return earlier.counter_id == limit.counter_id && share_a_tier(earlier.tiers, limit.tiers);
        })) {
      item.fail("this limit would share its counter with an earlier one in the list",
                R"(give one of them a name, as in {name: strict, rate: 10/min})");
    }
    limits.push_back(std::move(limit));
  }
  return limits;
}

Limit LimitReader::read_one(const Value& value, const Scope& scope) const {
  if (!value.is_mapping()) {
    if (value.is_word("unlimited"))
      value.fail(R"("unlimited" is not an item of a list)", R"(write "limits: unlimited")");
    Limit limit = read_rate(value);
    limit.on_failure = on_failure_;
    limit.refund = refund_;
    return limit;
  }
  const Mapping keys(value, "a limit",
                     {"name", "rate", "burst", "algorithm", "concurrent", "timeout", "per", "unit",
                      "tiers", "shadow", "refund", "on_failure", "timezone"});
  Limit limit;
  if (const auto slots = keys.find("concurrent")) {
    read_concurrency(keys, *slots, limit);
  } else {
    limit = read_rate_limit(keys);
    const auto refund = keys.find("refund");
    limit.refund = refund ? read_statuses(*refund) : refund_;
  }
  if (const auto name = keys.find("name")) limit.name = name->name();
  if (const auto per = keys.find("per")) limit.per = per->choice<Per>(kPerWords);
  if (const auto shadow = keys.find("shadow")) limit.shadow = shadow->boolean();
  const auto on_failure = keys.find("on_failure");
  limit.on_failure = on_failure ? on_failure->choice<OnFailure>(kOnFailureWords) : on_failure_;
  if (scope.kind == Scope::Kind::kTier) keys.forbid({"tiers"}, "does not apply within a tier");
  if (const auto tiers = keys.condition("tiers")) {
    for (const Value& tier : tiers->items(context_.tier_names.size()))
      limit.tiers.push_back(context_.tier(tier, tier.text()));
  }
  return limit;
}

bool LimitReader::claim(const std::string& name, const Limit& limit, const Scope& scope) {
  Claim mine{scope, scope.kind == Scope::Kind::kTier ? std::vector{scope.name} : limit.tiers};
  const auto meets = [&](const Claim& other) {
    if (other.scope.kind == scope.kind && other.scope.name != scope.name) return false;
    const bool either_is_tier =
        other.scope.kind == Scope::Kind::kTier || scope.kind == Scope::Kind::kTier;
    if (either_is_tier && !(other.scope.meets_tiers && scope.meets_tiers)) return false;
    return share_a_tier(other.tiers, mine.tiers);
  };
  std::vector<Claim>& claims = claims_[name];
  if (std::ranges::any_of(claims, meets)) return false;
  claims.push_back(std::move(mine));
  return true;
}

void LimitReader::name_the_unnamed(Policy& policy) {
  const auto name_all = [&](std::vector<Limit>& limits, const Scope& scope) {
    for (Limit& limit : limits) {
      if (!limit.name.empty()) continue;
      const std::string stem = generated_name(limit, scope);
      limit.name = stem;
      for (int n = 2; !claim(limit.name, limit, scope); ++n)
        limit.name = fmt::format("{}-{}", stem, n);
    }
  };
  for (auto& [name, tier] : policy.tiers) name_all(tier.limits, {Scope::Kind::kTier, name});
  name_all(policy.api.limits, {Scope::Kind::kApi, "api"});
  for (Route& route : policy.routes)
    name_all(route.limits, {Scope::Kind::kRoute, route.name, route.tier_limits});
}

}  // namespace headgate::config
