#include "limiter/envoy_counting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <unordered_set>

#include "model/decision.hpp"

namespace headgate {
namespace {

// Of one counter in one call. It is far above any limit, and three times it is below kMaxAmount.
constexpr std::int64_t kMaxHits = std::int64_t{1} << 37;
constexpr std::size_t kWindowSizes = 40;
constexpr std::uint64_t kEnvoyCounterId = 0x656e'766f'7900'0000;  // stored; "envoy"

// The first wins, and mappings merge.
void merge_metadata(json::object& merged, const json::object& more) {
  for (const auto& member : more) {
    const auto [held, is_new] = merged.emplace(member.key(), member.value());
    if (!is_new && held->value().is_object() && member.value().is_object())
      merge_metadata(held->value().get_object(), member.value().get_object());
  }
}

EnvoyStatus status_of_item(const EnvoyItem& item, std::optional<bool> verdict, Instant at) {
  const EnvoyRule* rule = item.match.rule;
  if (rule != nullptr && rule->unlimited)
    return {.remaining = std::numeric_limits<std::uint32_t>::max()};
  if (!item.rate) return {};
  const std::int64_t window_seconds = seconds_of(item.rate->unit);
  const std::int64_t now_seconds = at.time_since_epoch() / std::chrono::seconds(1);
  const std::int64_t left = item.rate->requests_per_unit - item.used;
  return {.over_limit = verdict.value_or(item.is_over()) && !item.is_shadow() && !item.is_refund,
          .limit = item.rate,
          .limit_name = rule != nullptr ? std::string_view(rule->name) : "",
          .remaining = static_cast<std::uint32_t>(std::max<std::int64_t>(left, 0)),
          .reset_seconds = window_seconds - now_seconds % window_seconds};
}

}  // namespace

// Powers of two, so that the limits are few and outlive every call, and a store that runs out of
// memory still sees which counters are nearly spent.
const Limit& envoy_window(EnvoyUnit unit, std::int64_t room) {
  static const auto kWindows = [] {
    std::array<std::array<Limit, kWindowSizes>, kEnvoyUnitSeconds.size()> windows;
    for (std::size_t row = 0; row < windows.size(); ++row) {
      for (std::size_t power = 0; power < kWindowSizes; ++power) {
        Limit& limit = windows[row][power] =
            reported_limit({.unit = envoy_unit_of_number(row)}, "envoy");
        limit.counter_id = kEnvoyCounterId + (row << 16);
        limit.count = limit.burst = std::int64_t{1} << power;
      }
    }
    return windows;
  }();
  return kWindows[static_cast<std::size_t>(unit)].at(
      std::bit_width(static_cast<std::uint64_t>(room)));
}

void EnvoyCounting::plan(const EnvoyRule& domain, const EnvoyRequest& call) {
  if (call.descriptors.empty()) throw RequestError("descriptors", "the call has no descriptors");
  items.resize(call.descriptors.size());
  bool any_replaces = false;
  for (std::size_t index = 0; index < items.size(); ++index) {
    const EnvoyDescriptor& descriptor = call.descriptors[index];
    if (descriptor.limit && descriptor.limit->unit == EnvoyUnit::kUnknown)
      throw RequestError("limit", "a descriptor's limit has no known unit");
    EnvoyItem& item = items[index];
    item.match.find(domain, descriptor);
    const EnvoyRule* rule = item.match.rule;
    item.rate = rule != nullptr ? rule->rate : descriptor.limit;
    item.is_refund = descriptor.negative_hits;
    // The request's 0 is one that is absent. A descriptor's 0 only looks.
    item.hits = static_cast<std::int64_t>(std::min<std::uint64_t>(
        descriptor.hits_addend.value_or(std::max(call.hits_addend, 1U)), kMaxHits));
    item.used = 0;
    item.own_address =
        item.match.own_address.empty() ? std::nullopt : parse_hop(item.match.own_address);
    any_replaces |= rule != nullptr && !rule->replaces.empty();
  }
  if (any_replaces) drop_replaced();

  demands_.clear();
  for (EnvoyItem& item : items) {
    if (item.rate) add_charge(item);
  }
  request.charges.resize(demands_.size());
  for (std::size_t index = 0; index < demands_.size(); ++index) {
    const Demand& demand = demands_[index];
    Charge& charge = request.charges[index];
    charge.limit =
        &envoy_window(demand.unit, demand.highest_limit + charge.amount + demand.refunded + 1);
  }
}

void EnvoyCounting::drop_replaced() {
  std::unordered_set<std::string_view> replaced;
  for (const EnvoyItem& item : items) {
    if (const EnvoyRule* rule = item.match.rule)
      replaced.insert(rule->replaces.begin(), rule->replaces.end());
  }
  for (EnvoyItem& item : items) {
    const EnvoyRule* rule = item.match.rule;
    if (rule != nullptr && replaced.contains(rule->name)) item.rate.reset();
  }
}

// Descriptors that name one counter share a charge.
void EnvoyCounting::add_charge(EnvoyItem& item) {
  std::vector<Charge>& charges = request.charges;
  for (item.charge = 0; item.charge < demands_.size(); ++item.charge) {
    if (demands_[item.charge].unit == item.rate->unit &&
        charges[item.charge].subject == item.match.subject)
      break;
  }
  if (item.charge == demands_.size()) {
    demands_.push_back({.unit = item.rate->unit});
    if (item.charge == charges.size()) charges.emplace_back();
    charges[item.charge].subject = item.match.subject;
    charges[item.charge].amount = 0;
  }
  Demand& demand = demands_[item.charge];
  demand.highest_limit = std::max<std::int64_t>(demand.highest_limit, item.rate->requests_per_unit);
  std::int64_t& sum = item.is_refund ? demand.refunded : charges[item.charge].amount;
  item.hits = std::min(item.hits, kMaxHits - sum);
  item.hits_so_far = sum += item.hits;
}

void EnvoyCounting::take(const ChargeResult& result) {
  for (EnvoyItem& item : items) {
    if (!item.rate) continue;
    const Charge& charge = request.charges[item.charge];
    const std::int64_t used = charge.limit->burst - result.statuses[item.charge].remaining;
    item.used = item.is_refund ? std::max<std::int64_t>(used - item.hits_so_far, 0)
                               : used - charge.amount + item.hits_so_far;
  }
  refunds.adjustments.clear();
  for (std::size_t index = 0; index < demands_.size(); ++index) {
    if (demands_[index].refunded == 0) continue;
    const Charge& charge = request.charges[index];
    // A fixed window's receipt is its end.
    const Micros window = charge.limit->period.length;
    const Micros ends_at = (result.at.time_since_epoch() / window + 1) * window;
    refunds.adjustments.push_back(
        {charge.limit, charge.subject, ends_at.count(), -demands_[index].refunded});
  }
}

void EnvoyCounting::respond(const EnvoyOptions& options, std::optional<bool> verdict, Instant at,
                            EnvoyResponse& response) const {
  response.statuses.clear();
  response.statuses.reserve(items.size());  // `tightest` points into it
  response.over_limit = false;
  response.metadata.reset();
  if (options.dynamic_metadata) response.metadata.emplace();
  bool has_quota = false;
  bool has_quota_left = false;
  const EnvoyStatus* tightest = nullptr;
  for (const EnvoyItem& item : items) {
    const EnvoyStatus& status = response.statuses.emplace_back(status_of_item(item, verdict, at));
    if (item.match.rule != nullptr && item.match.rule->unlimited) continue;
    const EnvoyRule* rule = item.rate ? item.match.rule : nullptr;
    const bool is_quota = options.quota_mode || (rule != nullptr && rule->quota_mode);
    const bool refuses = status.over_limit && !is_quota;
    response.over_limit |= refuses;
    has_quota |= is_quota;
    has_quota_left |= is_quota && !status.over_limit;
    if (refuses ||
        (status.limit && (tightest == nullptr || status.remaining < tightest->remaining)))
      tightest = &status;
    if (status.over_limit || rule == nullptr || rule->metadata.empty()) continue;
    if (!response.metadata) response.metadata.emplace();
    merge_metadata(*response.metadata, rule->metadata);
  }
  response.over_limit |= has_quota && !has_quota_left;
  response.over_limit &= !options.shadow_mode;
  response.header_lines.clear();
  if (!options.response_headers || tightest == nullptr) return;
  response.header_lines =
      fmt::format("RateLimit-Limit: {}\r\nRateLimit-Remaining: {}\r\nRateLimit-Reset: {}\r\n",
                  tightest->limit->requests_per_unit, tightest->remaining, tightest->reset_seconds);
}

}  // namespace headgate
