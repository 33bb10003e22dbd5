#include "api/admin/term_fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "base/time_zone.hpp"
#include "config/quantities.hpp"
#include "limiter/custom_limits.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

enum class Customer : std::uint8_t { kKey, kTenant };

std::optional<Instant> parse_expiry(std::string_view text, Instant now) {
  using namespace std::chrono_literals;
  if (text.empty() || text == "never") return std::nullopt;
  if (text.find('-') == std::string_view::npos) return now + parse_duration(text);
  if (const auto date = parse_iso_date(text)) return std::chrono::sys_days(*date) + 24h - 1s;
  if (const auto instant = parse_iso_instant(text)) return instant;
  throw InputError(quote(text) + " is not a duration or a date",
                   "write 90d, 2027-01-31, 2027-01-31T12:00:00Z or never");
}

std::optional<std::chrono::year_month_day> parse_cycle_start(std::string_view text) {
  const auto date = parse_iso_date(text);
  if (date || text.empty()) return date;
  throw InputError(quote(text) + " is not a date", "write a date such as 2026-01-15");
}

LimitOverride parse_override(std::string_view text) {
  LimitOverride custom{.rate = std::string(text)};
  if (text.find_first_not_of("0123456789") == std::string_view::npos) {
    custom.count = parse_count(text);
    return custom;
  }
  const Rate rate = parse_rate(text);
  if (rate.of == Rate::Of::kPackets || rate.of == Rate::Of::kBytes)
    throw InputError(quote(text) + " counts traffic", "write a plain count, such as 60/min");
  custom.count = rate.count;
  custom.period = {rate.period, rate.calendar == Rate::Calendar::kMonth};
  return custom;
}

// Empty if it suits.
std::string why_unsuited(const LimitOverride& custom, const Limit& limit, Customer customer) {
  const bool counts_slots = limit.algorithm == Algorithm::kConcurrency;
  if (!is_of_same_kind(custom, limit))
    return counts_slots ? "it limits concurrency, so give a number of slots, such as 20"
                        : "give a count and a period, such as 1000/month";
  if (counts_slots && custom.count > kMaxSlots)
    return fmt::format("a concurrency limit has at most {} slots", kMaxSlots);
  if (limit.algorithm == Algorithm::kSlidingLog && custom.count > kMaxLogCount)
    return fmt::format("a sliding-log holds at most {} a period", kMaxLogCount);
  const bool is_own =
      limit.per == Per::kCaller || limit.per == Per::kKey ||
      (customer == Customer::kTenant && (limit.per == Per::kUser || limit.per == Per::kTenant));
  if (!is_own && period_under(custom, limit, limit.period) != limit.period)
    return "others share its counter, so change its count and keep its period";
  return {};
}

// Several tiers may have a limit of one name, and the customer may move among them.
void check_override(const LimitOverride& custom, const Policy& policy, Customer customer) {
  std::set<std::string_view> names;
  std::string why;
  for (const Limit* limit : limits_of_policy(policy)) {
    names.insert(limit->name);
    if (limit->name != custom.name) continue;
    why = why_unsuited(custom, *limit, customer);
    if (why.empty()) return;
  }
  if (!why.empty()) throw HttpError::invalid(fmt::format("limit {}: {}", custom.name, why));
  throw HttpError::invalid(fmt::format("unknown limit {}; the limits are {}",
                                       quote_unless_secret(custom.name), fmt::join(names, ", ")));
}

// One that the configuration no longer has can still be removed.
void apply_limits(const JsonFields& fields, const Policy& policy, Customer customer,
                  std::vector<LimitOverride>& limits) {
  if (!fields.has("limits")) return;
  const json::object* rates = fields.object("limits");
  if (rates == nullptr) return limits.clear();
  for (const auto& member : *rates) {
    const std::string name(member.key());
    const json::value& rate = member.value();
    if (!rate.is_string() && !rate.is_null() && !rate.is_int64())
      throw HttpError::invalid("each member of limits must be a rate, a number of slots or null");
    const std::string text = rate.is_int64() ? std::to_string(rate.get_int64()) : text_of(rate);
    check_control_text("a rate", text);
    const bool was_set =
        std::erase_if(limits, [&](const LimitOverride& held) { return held.name == name; }) != 0;
    if (trim(text).empty()) {
      const bool is_known = std::ranges::count(limits_of_policy(policy), name, &Limit::name) != 0;
      if (was_set || is_known) continue;
      throw HttpError::invalid("there is no limit or override " + quote_unless_secret(name));
    }
    LimitOverride custom = parse_member("limits", trim(text), parse_override);
    custom.name = name;
    check_override(custom, policy, customer);
    limits.push_back(std::move(custom));
  }
  if (limits.size() > kMaxLimitOverrides)
    throw HttpError::invalid(
        fmt::format("at most {} limits can be overridden", kMaxLimitOverrides));
  std::ranges::sort(limits, {}, &LimitOverride::name);
}

json::object overrides_json(const AccountTerms& terms) {
  json::object limits;
  for (const LimitOverride& custom : terms.limits) limits[custom.name] = custom.rate;
  return limits;
}

json::value instant_or_null(std::optional<Instant> instant) {
  return text_or_null(instant ? format_instant(*instant) : "");
}

}  // namespace

void apply_key_terms(const JsonFields& fields, const Policy& policy, Instant now, ApiKey& key) {
  AccountTerms terms(key.terms);
  if (fields.has("suspended")) terms.suspended = fields.flag("suspended");
  if (const auto text = fields.text("expires")) {
    terms.expires_at = parse_member("expires", trim(*text), [now](std::string_view expiry) {
      return parse_expiry(expiry, now);
    });
  }
  apply_limits(fields, policy, Customer::kKey, terms.limits);
  key.terms = terms.packed();
}

void apply_tenant_terms(const JsonFields& fields, const Policy& policy, Tenant& tenant) {
  AccountTerms terms(tenant.terms);
  if (fields.has("suspended")) terms.suspended = fields.flag("suspended");
  if (const auto text = fields.text("cycle_start"))
    terms.cycle_start = parse_member("cycle_start", trim(*text), parse_cycle_start);
  if (const auto text = fields.text("timezone"))
    terms.timezone = text->empty() ? "" : parse_member("timezone", *text, TimeZone::parse)->name();
  apply_limits(fields, policy, Customer::kTenant, terms.limits);
  tenant.terms = terms.packed();
}

Micros read_overlap(const JsonFields& fields) {
  const std::string text = fields.text("overlap").value_or("");
  if (text.empty()) return std::chrono::hours(24);
  return parse_member("overlap", text, parse_duration_or_zero);
}

json::object key_json(const ApiKey& key, Instant now) {
  const AccountTerms terms(key.terms);
  std::optional<Instant> overlap_end;
  if (!terms.old_secrets.empty() && terms.old_secrets.back().ends_at > now)
    overlap_end = terms.old_secrets.back().ends_at;
  return {{"id", key.id},
          {"tier", text_or_null(key.tier)},
          {"tenant", text_or_null(key.tenant)},
          {"status", terms.suspended         ? "suspended"
                     : terms.is_expired(now) ? "expired"
                                             : "active"},
          {"created_at", format_instant(key.created_at)},
          {"expires_at", instant_or_null(terms.expires_at)},
          {"old_secret_expires_at", instant_or_null(overlap_end)},
          {"limits", overrides_json(terms)}};
}

json::object tenant_json(const Tenant& tenant) {
  constexpr std::size_t kDateBytes = 10;
  const AccountTerms terms(tenant.terms);
  const std::string cycle_start =
      terms.cycle_start ? format_instant(std::chrono::sys_days(*terms.cycle_start)) : "";
  return {{"id", tenant.id},
          {"tier", text_or_null(tenant.tier)},
          {"status", terms.suspended ? "suspended" : "active"},
          {"cycle_start", text_or_null(cycle_start.substr(0, kDateBytes))},
          {"timezone", text_or_null(terms.timezone)},
          {"limits", overrides_json(terms)}};
}

}  // namespace headgate
