#include "limits/conduct.hpp"

#include <algorithm>
#include <memory>

namespace headgate {
namespace {

constexpr std::size_t kReportsRemembered = 1 << 16;

bool is_a_client(const Caller& caller, const Policy& policy) {
  return caller.client && !policy.clients.proxies.contains(caller.client->address);
}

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

struct ConductWatch::Strike {
  PolicyPtr policy;  // holds the limit
  Address address;
  bool behind_proxy = false;
  Transaction count;
  Transaction known_use;
};

void ConductWatch::note_decision(const Caller& caller, const Decision& decision,
                                 const PolicyPtr& policy, Instant now) {
  if (!policy->bans || !is_a_client(caller, *policy)) return;
  const bool by_address = std::ranges::any_of(decision.limits, [](const LimitStanding& standing) {
    return standing.violated && standing.limit->per == Per::kIp;
  });
  if (decision.result == Result::kRefused && (caller.anonymous || by_address)) {
    count_strike(caller, policy);
  } else if (!caller.anonymous && !caller.client->behind_proxy) {
    mark_known_use(caller, now);
  }
}

// Refusals are counted in the store, so spreading them over a fleet gains an abuser nothing.
void ConductWatch::count_strike(const Caller& caller, const PolicyPtr& policy) {
  const auto strike =
      std::make_shared<Strike>(Strike{policy, caller.client->address, caller.client->behind_proxy});
  strike->count.charges.push_back(
      {.limit = &policy->bans->after, .subject = caller.ip, .amount = 1});
  counters_.charge(strike->count, [this, strike] {
    const Charge& counted = strike->count.charges.front();
    if (counted.remaining > 0) return;
    strike->known_use = {.charges = {{.limit = &kKnownUse, .subject = counted.subject}},
                         .dry_run = true};
    counters_.charge(strike->known_use, [this, strike] { report_abuser(strike); });
  });
}

void ConductWatch::report_abuser(const std::shared_ptr<Strike>& strike) {
  using Position = Findings::Position;
  const bool is_shared = strike->known_use.charges.front().remaining < kKnownUse.count;
  const Position position = strike->behind_proxy ? Position::kBehindProxy
                            : is_shared          ? Position::kBesideKnownCaller
                                                 : Position::kAlone;
  // The next ban has to be earned afresh.
  if (findings_.report_abuser(client_prefix(strike->address, strike->policy->clients.ipv6_prefix),
                              position))
    counters_.reset(strike->count, [strike] {});
}

void ConductWatch::mark_known_use(const Caller& caller, Instant now) {
  marked_.resize(kReportsRemembered);
  const std::size_t hash = std::hash<std::string>()(caller.ip);
  Reported& marked = marked_[hash % kReportsRemembered];
  if (marked.hash == hash && std::chrono::abs(now - marked.at) < kKnownUseRenewal) return;
  marked = {hash, now};
  const auto mark = std::make_shared<Transaction>(
      Transaction{.charges = {{.limit = &kKnownUse, .subject = caller.ip, .amount = 1}}});
  counters_.charge(*mark, [mark] {});
}

void ConductWatch::note_customer(const Caller& caller, std::size_t subject_hash,
                                 const Policy& policy, Instant now) {
  if (!is_a_client(caller, policy)) return;
  reported_.resize(kReportsRemembered);
  const std::hash<std::string> hash_of;
  const std::size_t hash =
      (subject_hash * 31 + hash_of(caller.ip)) * 31 + hash_of(caller.tier->name);
  Reported& reported = reported_[hash % kReportsRemembered];
  if (reported.hash == hash &&
      std::chrono::abs(now - reported.at) < renewal_interval(policy.edge.promotion))
    return;
  if (findings_.report_customer(
          {.client = client_prefix(caller.client->address, policy.clients.ipv6_prefix),
           .tier = caller.tier->name,
           .caller = caller.subject(),
           .expires_at = now + policy.edge.promotion.lasts}))
    reported = {hash, now};
}

}  // namespace headgate
