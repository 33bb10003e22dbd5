#include "limits/conduct.hpp"

#include <algorithm>
#include <memory>

namespace headgate {
namespace {

constexpr std::size_t kReportsRemembered = 1 << 16;

bool is_a_client(const Caller& caller, const Policy& policy) {
  return caller.client && !policy.clients.proxies.contains(caller.client->address);
}

}  // namespace

// Refusals are counted in the store, so spreading them over a fleet gains an abuser nothing.
void ConductWatch::note_refusal(const Caller& caller, const Decision& decision,
                                const PolicyPtr& policy) {
  if (!policy->bans || !is_a_client(caller, *policy)) return;
  const bool by_address = std::ranges::any_of(decision.limits, [](const LimitStanding& standing) {
    return standing.violated && standing.limit->per == Per::kIp;
  });
  if (!caller.anonymous && !by_address) return;

  struct Strike {
    PolicyPtr policy;  // holds the limit
    ClientAddress client;
    Transaction transaction;
  };
  const auto strike = std::make_shared<Strike>(Strike{policy, *caller.client});
  strike->transaction.charges.push_back(
      {.limit = &policy->bans->after, .subject = caller.ip, .amount = 1});
  counters_.charge(strike->transaction, [this, strike] {
    if (strike->transaction.charges.front().remaining > 0) return;
    const Prefix client =
        client_prefix(strike->client.address, strike->policy->clients.ipv6_prefix);
    // The next ban has to be earned afresh.
    if (findings_.report_abuser(client, strike->client.behind_proxy))
      counters_.reset(strike->transaction, [strike] {});
  });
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
