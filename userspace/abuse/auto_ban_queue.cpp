#include "abuse/auto_ban_queue.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "accounts/promotion_rules.hpp"
#include "net/host_addresses.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxWaitingOfAKind = 16'384;
constexpr std::size_t kBansLoggedAtOnce = 20;

// Good behaviour for this long takes back one offence.
Micros fading_time(const AutoBanPolicy& policy) {
  return std::max<Micros>(std::ranges::max(policy.durations), std::chrono::hours(1));
}

Ban next_ban(const Prefix& client, AutoBanQueue::Position position, const std::optional<Ban>& last,
             const AutoBanPolicy& policy, Instant now) {
  constexpr std::array<std::string_view, 3> kPositions{"", ", behind a proxy",
                                                       ", beside a known caller"};
  const Micros fading = fading_time(policy);
  const std::int64_t remembered = last ? last->offence - (now - ends_at(*last)) / fading : 0;
  const auto offence =
      static_cast<int>(std::clamp<std::int64_t>(remembered + 1, 1, std::ssize(policy.durations)));
  const Instant expires_at = now + policy.durations[offence - 1];
  return {.target = client,
          .automatic = true,
          .scope = position == AutoBanQueue::Position::kAlone ? BanScope::kBanPorts
                                                              : BanScope::kRequests,
          .reason = fmt::format("refused {} times in {}{}", policy.after.count,
                                format_span(policy.after.period.length),
                                kPositions.at(static_cast<std::size_t>(position))),
          .created_at = now,
          .expires_at = expires_at,
          .offence = offence,
          .forget_at = expires_at + offence * fading};
}

}  // namespace

AutoBanQueue::AutoBanQueue(const ActivePolicy& policy, const AccountCache& account_cache,
                           AccountStore& account_store, Clock clock, EventLoop* live_loop)
    : policy_(policy),
      account_cache_(account_cache),
      account_store_(account_store),
      clock_(std::move(clock)),
      live_loop_(live_loop) {}

template <typename Add>
bool AutoBanQueue::enqueue(const Add& add) {
  std::unique_lock lock(mutex_);
  const bool is_first = waiting_.abusers.empty() && waiting_.customers.empty();
  const bool added = add();
  lock.unlock();
  if (is_first && live_loop_ != nullptr) live_loop_->post([this] { flush(); });
  return added;
}

bool AutoBanQueue::add_abuser(const Prefix& client, Position position) {
  return enqueue([&] {
    if (waiting_.abusers.size() == kMaxWaitingOfAKind) return false;
    waiting_.abusers.emplace(client, position);
    return true;
  });
}

bool AutoBanQueue::add_promotion(Promotion promotion) {
  return enqueue([&] {
    if (waiting_.customers.size() == kMaxWaitingOfAKind) return false;
    waiting_.customers.push_back(std::move(promotion));
    return true;
  });
}

void AutoBanQueue::flush() {
  std::unique_lock lock(mutex_);
  if (waiting_.abusers.empty() && waiting_.customers.empty()) return;
  Waiting found = std::exchange(waiting_, {});
  lock.unlock();
  const PolicyPtr policy = policy_.get();
  const Instant now = clock_();
  const auto attempt = [&](std::string_view what, const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (std::chrono::abs(now - complained_at_) < std::chrono::seconds(10)) return;
      complained_at_ = now;
      spdlog::error("cannot store {}: {}", what, error.what());
    }
  };
  // Promotions first, since they shield an address from a ban.
  attempt("promotions", [&] { promote(std::move(found.customers), policy->edge.promotion, now); });
  if (policy->bans) attempt("automatic bans", [&] { ban(found.abusers, *policy, now); });
}

// A caller at its bound keeps the addresses that it has. Replacing the oldest would let one stolen
// key walk a whole botnet past the edge.
void AutoBanQueue::promote(std::vector<Promotion> customers, const PromotionPolicy& policy,
                           Instant now) {
  std::map<std::string, std::vector<Promotion>> held_by_caller;
  std::vector<Promotion> changes;
  for (Promotion& found : customers) {
    found.expires_at =
        std::min(found.expires_at, latest_end_of_promotion(found.caller, account_cache_));
    if (found.expires_at <= now) continue;
    const auto [entry, is_new] = held_by_caller.try_emplace(found.caller);
    std::vector<Promotion>& held = entry->second;
    if (is_new) held = account_cache_.promotions_of(found.caller, now);
    const auto same = std::ranges::find(held, found.client, &Promotion::client);
    if (same == held.end()) {
      if (held.size() >= policy.addresses_per_caller) continue;
      held.push_back(found);
    } else {
      const Micros gain = found.expires_at - same->expires_at;
      if (same->tier == found.tier && gain < renewal_interval(policy)) continue;
      *same = found;
    }
    changes.push_back(std::move(found));
  }
  if (!changes.empty()) account_store_.put_promotions(changes);
}

bool AutoBanQueue::is_protected(const Prefix& client, const Policy& policy, Instant now) const {
  return policy.api.allow.overlaps(client.range()) ||
         policy.clients.proxies.overlaps(client.range()) ||
         account_cache_.is_promoted(client, now) ||
         policy_.edge_allow()->overlaps(client.range()) ||
         (live_loop_ != nullptr && covers_this_host(client));
}

void AutoBanQueue::ban(const std::map<Prefix, Position>& abusers, const Policy& policy,
                       Instant now) {
  std::vector<Ban> bans;
  for (const auto& [client, position] : abusers) {
    const std::optional<Ban> last = account_cache_.last_automatic_ban(client, now);
    if ((last && ends_at(*last) > now) || is_protected(client, policy, now)) continue;
    bans.push_back(next_ban(client, position, last, *policy.bans, now));
  }
  if (bans.empty()) return;
  account_store_.put_bans(bans);
  bans_issued_ += bans.size();
  for (const Ban& ban : std::span(bans).first(std::min(bans.size(), kBansLoggedAtOnce))) {
    spdlog::info(R"(banned target="{}" for="{}" offence={} reason="{}")", to_string(ban.target),
                 format_span(ends_at(ban) - now), ban.offence, ban.reason);
  }
}

}  // namespace headgate
