#include "abuse/abuse_detector.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

namespace headgate {
namespace {

constexpr std::size_t kReportsRemembered = 1 << 16;

// Marks an address that a known caller uses. It is a counter, so that the fleet shares it: a
// sliding window shows use for between one period and two.
const Limit kKnownUse{.name = "known-use",
                      .counter_id = 0x6b6e6f776e757365,  // stored; "knownuse"
                      .algorithm = Algorithm::kSlidingWindow,
                      .per = Per::kIp,
                      .count = 1'000'000,
                      .burst = 1'000'000,
                      .period = {.length = std::chrono::minutes(30)}};
constexpr Micros kKnownUseRenewal = std::chrono::minutes(10);

}  // namespace

struct AbuseDetector::Strike {
  PolicyPtr policy;  // holds the limit
  Address address;
  bool behind_proxy = false;
  ChargeRequest count;
  ChargeRequest known_use;
};

bool AbuseDetector::RecentlyDone::is_due(std::size_t hash, Instant now, Micros interval) {
  slots_.resize(kReportsRemembered);
  auto& [held, done_at] = slots_[hash % slots_.size()];
  if (held == hash && std::chrono::abs(now - done_at) < interval) return false;
  held = hash;
  done_at = now;
  return true;
}

void AbuseDetector::refresh_policy() {
  const std::pair versions(active_.version(), account_cache_.promoted_tiers_version());
  if (std::exchange(versions_, versions) == versions) return;
  policy_ = active_.get();
  promoted_tiers_ = account_cache_.promoted_tiers();
  std::ranges::move(named_tiers(policy_->edge), std::back_inserter(promoted_tiers_));
}

void AbuseDetector::on_decision(const DecisionEvent& event) {
  refresh_policy();
  const Decision& decision = event.decision;
  if (decision.subject.starts_with("key:"))
    shared_.anomalies.observe(decision.subject, event.subject_hash, event.at, policy_->anomalies);
  if (!event.client || policy_->clients.proxies.contains(event.client->address)) return;
  if (event.client->claimed_client_hash != 0)
    shared_.unlisted_proxies.observe(*event.client, event.at);
  if (policy_->bans) watch_for_ban(event);
  if (decision.result == Result::kAllowed &&
      std::ranges::count(promoted_tiers_, decision.tier) != 0)
    promote(event);
}

void AbuseDetector::watch_for_ban(const DecisionEvent& event) {
  const Decision& decision = event.decision;
  const bool by_address = std::ranges::any_of(decision.limits, [](const LimitStatus& status) {
    return status.violated && status.limit->per == Per::kIp;
  });
  if (decision.result == Result::kRefused && (decision.anonymous || by_address))
    return count_strike(event);
  // A key that no longer works must not shield its address.
  if (decision.anonymous || decision.result == Result::kForbidden || event.client->behind_proxy ||
      !marked_as_known_.is_due(std::hash<std::string_view>()(event.client_subject), event.at,
                               kKnownUseRenewal))
    return;
  const auto mark = std::make_shared<ChargeRequest>(ChargeRequest{
      .charges = {
          {.limit = &kKnownUse, .subject = std::string(event.client_subject), .amount = 1}}});
  counters_.charge(*mark, [mark](const ChargeResult&) {});
}

// Refusals are counted in the store, so spreading them over a fleet gains an abuser nothing.
void AbuseDetector::count_strike(const DecisionEvent& event) {
  const auto strike =
      std::make_shared<Strike>(Strike{policy_, event.client->address, event.client->behind_proxy});
  strike->count.charges.push_back(
      {.limit = &policy_->bans->after, .subject = std::string(event.client_subject), .amount = 1});
  counters_.charge(strike->count, [this, strike](const ChargeResult& counted) {
    if (counted.statuses.front().remaining > 0) return;
    strike->known_use = {
        .charges = {{.limit = &kKnownUse, .subject = strike->count.charges.front().subject}},
        .dry_run = true};
    counters_.charge(strike->known_use, [this, strike](const ChargeResult& known) {
      report_abuser(strike, known.statuses.front().remaining < kKnownUse.count);
    });
  });
}

void AbuseDetector::report_abuser(const std::shared_ptr<Strike>& strike, bool is_shared) {
  using Position = AutoBanQueue::Position;
  const Position position = strike->behind_proxy ? Position::kBehindProxy
                            : is_shared          ? Position::kBesideKnownCaller
                                                 : Position::kAlone;
  // The next ban has to be earned afresh.
  if (shared_.bans.add_abuser(client_prefix(strike->address, strike->policy->clients.ipv6_prefix),
                              position))
    counters_.reset(strike->count, [strike](bool) {});
}

void AbuseDetector::promote(const DecisionEvent& event) {
  const std::hash<std::string_view> hash_of;
  const Decision& decision = event.decision;
  const std::size_t hash =
      (event.subject_hash * 31 + hash_of(event.client_subject)) * 31 + hash_of(decision.tier);
  const PromotionPolicy& promotion = policy_->edge.promotion;
  if (promoted_.is_due(hash, event.at, renewal_interval(promotion)) &&
      !shared_.bans.add_promotion(
          {.client = client_prefix(event.client->address, policy_->clients.ipv6_prefix),
           .tier = std::string(decision.tier),
           .caller = std::string(decision.subject),
           .expires_at = event.at + promotion.lasts}))
    promoted_.forget(hash);
}

}  // namespace headgate
