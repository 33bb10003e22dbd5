#include "webhooks/quota_watcher.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "algorithms/live_counter.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

constexpr int kWarningPercent = 80;
constexpr std::size_t kQuotasRemembered = 1 << 16;

}  // namespace

void QuotaWatcher::on_counters(const ChargeRequest& request, const ChargeResult& result) {
  if (result.unavailable) return;
  for (std::size_t index = 0; index < result.statuses.size(); ++index) {
    const Charge& charge = request.charges[index];
    const ChargeStatus& status = result.statuses[index];
    const Limit& limit = *charge.limit;
    if ((limit.burst - status.remaining) * 100 < limit.burst * kWarningPercent ||
        limit.burst == 0 || limit.shadow || !is_quota(limit) || charge.subject.starts_with("ip:") ||
        charge.subject.starts_with("target:"))
      continue;
    report(charge, status, result.at, kWarningPercent);
    // With costs above 1, a quota refuses before its last unit is used.
    if (status.remaining == 0 || (!status.fits && status.satisfiable))
      report(charge, status, result.at, 100);
  }
}

void QuotaWatcher::report(const Charge& charge, const ChargeStatus& status, Instant at,
                          int percent) {
  const Limit& limit = *charge.limit;
  const Instant resets_at = at + status.reset_after;
  // A fixed window is told of once. Any other limit has no turn, so it is once in a period.
  const bool turns = limit.algorithm == Algorithm::kFixedWindow;
  const std::int64_t window =
      turns ? std::chrono::round<std::chrono::minutes>(resets_at).time_since_epoch().count() : 0;
  const std::array<std::int64_t, 4> numbers{static_cast<std::int64_t>(limit.counter_id),
                                            limit.burst, window, percent};
  const std::uint64_t hash = XXH3_64bits_withSeed(charge.subject.data(), charge.subject.size(),
                                                  XXH3_64bits(numbers.data(), sizeof numbers));
  published_.resize(kQuotasRemembered);
  auto& [known, known_until] = published_[hash % published_.size()];
  if (known == hash && at < known_until) return;
  known = hash;
  // The queue has the last word, and is asked again in case it had no room.
  known_until = at + std::min<Micros>(limit.period.length, std::chrono::minutes(10));
  if (!webhooks_.wants(WebhookTopic::kQuota)) return;
  webhooks_.publish(
      {.topic = WebhookTopic::kQuota,
       .key = fmt::format("quota {} {}", fmt::join(numbers, " "), charge.subject),
       .at = at,
       .same_until = turns ? resets_at + std::chrono::minutes(1) : at + limit.period.length,
       .occurrence = turns ? 0 : at.time_since_epoch() / limit.period.length,
       .type = "quota.reached",
       .data = {{"subject", printable(charge.subject)},
                {"name", limit.name},
                {"unit", text_or_null(limit.unit)},
                {"percent", percent},
                {"limit", limit.burst},
                {"used", limit.burst - status.remaining + status.overdraft},
                {"resets_at", format_instant(resets_at)}}});
}

}  // namespace headgate
