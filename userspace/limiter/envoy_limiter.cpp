#include "limiter/envoy_limiter.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "limiter/envoy_counting.hpp"

namespace headgate {
namespace {

// What statistics and the log show in place of a tier. The route is the domain.
constexpr std::string_view kEnvoyTier = "envoy";
constexpr std::size_t kKeptEnvoyItems = 16;
// A store that is away gets a refund when it is back, if that is within this time.
constexpr Micros kRefundLifetime = std::chrono::minutes(10);

// One thread's hold on a policy. Sharing it would have all threads write to one reference count.
struct HeldPolicy {
  explicit HeldPolicy(const ActivePolicy& active)
      : version(active.version()), policy(active.get()), edge_allow(active.edge_allow()) {}

  std::uint64_t version;
  PolicyPtr policy;
  ActivePolicy::EdgeAllow edge_allow;
};

// A call between its start and the store's answer. It is used again, with the memory that it holds.
struct PendingEnvoyCall {
  std::shared_ptr<HeldPolicy> held;
  const EnvoyRule* domain = nullptr;
  Instant began_at;
  EnvoyCounting counting;
  EnvoyResponse response;
  EnvoyLimiter::Answered done;
};

// An operator's question, until the store's answer.
struct EnvoyUsageQuery {
  PolicyPtr policy;  // holds the rule
  EnvoyMatch match;
  ChargeRequest request;
};

}  // namespace

struct EnvoyLimiter::State {
  State(LimiterInputs inputs, CounterStore& store, std::vector<DecisionListener*> its_listeners)
      : shared(std::move(inputs)),
        counters(store),
        listeners(std::move(its_listeners)),
        held(std::make_shared<HeldPolicy>(shared.policy)) {}

  const EnvoyRules* current_rules() {
    if (shared.policy.version() != held->version)
      held = std::make_shared<HeldPolicy>(shared.policy);
    return held->policy->api.envoy_rules.get();
  }

  const EnvoyRule* find_domain(std::string_view name) {
    const EnvoyRules* rules = current_rules();
    if (rules == nullptr) return nullptr;
    const auto found = rules->domains.find(name);
    return found == rules->domains.end() ? nullptr : &found->second;
  }

  // Absent for an address that is never banned.
  static std::optional<ClientAddress> bannable_client(std::optional<Address> address,
                                                      const HeldPolicy& held) {
    if (!address) return std::nullopt;
    const Policy& policy = *held.policy;
    const ClientAddress client = find_client(*address, {}, policy.clients.proxies);
    if (policy.api.allow.contains(client.address) || held.edge_allow->contains(client.address) ||
        policy.clients.proxies.contains(client.address))
      return std::nullopt;
    return client;
  }

  [[nodiscard]] std::optional<ClientAddress> banned_client(const EnvoyRequest& request,
                                                           Instant now) const {
    for (const EnvoyDescriptor& descriptor : request.descriptors) {
      for (const auto& [key, value] : descriptor.entries) {
        if (key != kRemoteAddressKey) continue;
        const auto client = bannable_client(parse_hop(value), *held);
        if (client && shared.account_cache.ban_covering(client->address, now)) return client;
      }
    }
    return std::nullopt;
  }

  void refuse_banned(PendingEnvoyCall& call, const ClientAddress& client) {
    call.response = {.over_limit = true};
    call.response.statuses.assign(call.counting.items.size(), {.over_limit = true});
    start_decision(call, Result::kBanned, call.began_at);
    emit(call, client);
    deliver(call);
  }

  void on_counted(PendingEnvoyCall& call, const ChargeResult& result) {
    const Policy& policy = *call.held->policy;
    const EnvoyOptions& options = policy.api.envoy_rules->options;
    std::optional<bool> verdict;
    if (result.degraded && policy.store.on_failure != OnFailure::kLocal)
      verdict = policy.store.on_failure == OnFailure::kDeny;
    call.counting.take(result);
    call.counting.respond(options, verdict, result.at, call.response);

    if (result.degraded) stats.count_store_error();
    for (const EnvoyItem& item : call.counting.items) {
      if (!item.rate || item.is_refund) continue;
      const EnvoyRule& rule = item.match.rule != nullptr ? *item.match.rule : *call.domain;
      stats.count_hits(item.match.metric_name, rule.path,
                       EnvoyHits::of(item.hits, item.used, item.rate->requests_per_unit,
                                     options.near_limit_ratio, item.is_shadow()));
    }
    const Result refusal = verdict ? Result::kUnavailable : Result::kRefused;
    start_decision(call, call.response.over_limit ? refusal : Result::kAllowed, result.at);
    decision.degraded = result.degraded;
    emit(call, describe_limits(call, options));

    Settlement& refunds = call.counting.refunds;
    if (refunds.adjustments.empty()) return deliver(call);
    refunds.ticket = refund_numbers.next();
    refunds.charged_at = result.at;
    refunds.ticket_expires_at = result.at + kRefundLifetime;
    counters.settle(refunds, [this, &call](SettlementResult) { deliver(call); });
  }

  void start_decision(const PendingEnvoyCall& call, Result result, Instant at) {
    decision.limits.clear();
    shadow_refusals.clear();
    decision = {.result = result,
                .at = at,
                .tier = kEnvoyTier,
                .route = call.domain->reported.name,
                .anonymous = true,
                .limits = std::move(decision.limits)};
  }

  // The decision's subject is the descriptor with the least left. Returns the client that the call
  // counts against: one that has spent a limit of its own, not one that it shares with everybody.
  std::optional<ClientAddress> describe_limits(const PendingEnvoyCall& call,
                                               const EnvoyOptions& options) {
    const std::vector<EnvoyItem>& items = call.counting.items;
    // Both are pointed into.
    decision.limits.reserve(items.size());
    overrides.clear();
    overrides.reserve(items.size());
    std::optional<ClientAddress> client;
    std::int64_t least_left = 0;
    for (std::size_t index = 0; index < items.size(); ++index) {
      const EnvoyItem& item = items[index];
      if (!item.rate) continue;
      const EnvoyStatus& status = call.response.statuses[index];
      const Limit& limit = item.match.rule != nullptr
                               ? item.match.rule->reported
                               : overrides.emplace_back(reported_limit(*item.rate, "override"));
      const bool violated = status.over_limit && decision.result == Result::kRefused;
      if (item.is_over() && (item.is_shadow() || options.shadow_mode))
        shadow_refusals.push_back(&limit);
      decision.limits.push_back(
          {&limit, {}, status.remaining, std::chrono::seconds(status.reset_seconds), violated});
      const std::int64_t left = violated ? -1 : std::int64_t{status.remaining};
      if (decision.most_restrictive == nullptr || left < least_left) {
        least_left = left;
        decision.most_restrictive = &decision.limits.back();
        decision.subject = item.match.subject;
      }
      if (violated && !client) client = bannable_client(item.own_address, *call.held);
    }
    return client;
  }

  void emit(const PendingEnvoyCall& call, const std::optional<ClientAddress>& client) {
    std::string client_subject;
    if (client) {
      client_subject =
          "ip:" + to_string(client_prefix(client->address, call.held->policy->clients.ipv6_prefix));
    }
    if (decision.subject.empty()) decision.subject = client ? client_subject : kEnvoySubjectPrefix;
    const Instant now = shared.clock();
    const DecisionEvent event{.decision = decision,
                              .subject_hash = std::hash<std::string_view>()(decision.subject),
                              .client = client,
                              .client_subject = client_subject,
                              .shadow_refusals = shadow_refusals,
                              .at = now,
                              .took = std::max(now - call.began_at, Micros::zero())};
    for (DecisionListener* listener : listeners) listener->on_decision(event);
  }

  void deliver(PendingEnvoyCall& call) {
    std::exchange(call.done, nullptr)(call.response);
    if (call.held != held) call.held.reset();
    if (call.counting.items.capacity() > kKeptEnvoyItems) call = PendingEnvoyCall();
    idle_calls.push_back(&call);
  }

  std::shared_ptr<EnvoyUsageQuery> begin_usage_query(std::string_view subject) {
    auto query = std::make_shared<EnvoyUsageQuery>();
    query->match.find_subject(current_rules(), subject);
    query->policy = held->policy;
    return query;
  }

  const LimiterInputs shared;
  CounterStore& counters;
  const std::vector<DecisionListener*> listeners;
  std::shared_ptr<HeldPolicy> held;
  EnvoyStats stats;
  // A mistyped domain, or a file that is gone, would otherwise show only as the tiers' refusals.
  void note_unknown_domain(std::string_view domain) {
    constexpr std::size_t kMostLogged = 16;
    if (!held->policy->api.envoy_rules || unknown_domains.size() >= kMostLogged) return;
    if (unknown_domains.insert(std::hash<std::string_view>()(domain)).second) {
      spdlog::info("no file of api.envoy_rules has the domain {}, so its calls meet the tiers",
                   quote_unless_secret(domain));
    }
  }

  std::set<std::size_t> unknown_domains;
  TicketNumber refund_numbers = TicketNumber::of_new_issuer();
  std::deque<PendingEnvoyCall> calls;
  std::vector<PendingEnvoyCall*> idle_calls;
  // Of the event in hand, and kept for their memory.
  Decision decision;
  std::vector<Limit> overrides;
  std::vector<const Limit*> shadow_refusals;
};

EnvoyLimiter::EnvoyLimiter(LimiterInputs inputs, CounterStore& counters,
                           std::vector<DecisionListener*> listeners)
    : state_(std::make_unique<State>(std::move(inputs), counters, std::move(listeners))) {}

EnvoyLimiter::~EnvoyLimiter() = default;

bool EnvoyLimiter::check(const EnvoyRequest& request, Answered done) {
  State& state = *state_;
  const EnvoyRule* domain = state.find_domain(request.domain);
  if (domain == nullptr) {
    state.note_unknown_domain(request.domain);
    return false;
  }

  if (state.idle_calls.empty()) state.idle_calls.push_back(&state.calls.emplace_back());
  PendingEnvoyCall& call = *state.idle_calls.back();
  call.counting.plan(*domain, request);  // if it throws, the call stays idle
  state.idle_calls.pop_back();
  if (call.held != state.held) call.held = state.held;
  call.domain = domain;
  call.began_at = state.shared.clock();
  call.done = std::move(done);
  if (const auto banned = state.banned_client(request, call.began_at)) {
    state.refuse_banned(call, *banned);
  } else if (call.counting.request.charges.empty()) {
    state.on_counted(call, {.at = call.began_at});
  } else {
    state.counters.charge(call.counting.request, [&state, &call](const ChargeResult& result) {
      state.on_counted(call, result);
    });
  }
  return true;
}

EnvoyResponse EnvoyLimiter::undecided(const EnvoyRequest& request) {
  EnvoyResponse response{.statuses = std::vector<EnvoyStatus>(request.descriptors.size())};
  const EnvoyRule* domain = state_->find_domain(request.domain);
  if (domain == nullptr) return response;  // since a reload
  const Policy& policy = *state_->held->policy;
  EnvoyCounting counting;
  counting.plan(*domain, request);
  counting.respond(policy.api.envoy_rules->options, policy.store.on_failure == OnFailure::kDeny,
                   state_->shared.clock(), response);
  return response;
}

bool EnvoyLimiter::is_subject(std::string_view subject) {
  return equal_ignoring_case(subject.substr(0, kEnvoySubjectPrefix.size()), kEnvoySubjectPrefix);
}

void EnvoyLimiter::usage(std::string_view subject, RateLimiter::Decided done) {
  const auto query = state_->begin_usage_query(subject);
  const EnvoyRule* rule = query->match.rule;
  Decision usage{.tier = kEnvoyTier, .subject = query->match.subject};
  if (rule == nullptr || !rule->rate) return done(usage);
  query->request = {
      .charges = {{&envoy_window(rule->rate->unit, rule->reported.burst), query->match.subject}},
      .dry_run = true};
  state_->counters.charge(query->request, [query, rule, usage, done = std::move(done)](
                                              const ChargeResult& result) mutable {
    const ChargeStatus& status = result.statuses.front();
    const std::int64_t used = query->request.charges.front().limit->burst - status.remaining;
    usage.degraded = result.degraded;
    usage.limits.push_back({.limit = &rule->reported,
                            .remaining = std::max<std::int64_t>(rule->reported.burst - used, 0),
                            .reset_after = status.reset_after,
                            .overdraft = std::max<std::int64_t>(used - rule->reported.burst, 0)});
    done(usage);
  });
}

// Of every unit, since a call may have brought a limit of its own.
void EnvoyLimiter::reset(std::string_view subject, RateLimiter::Decided done) {
  const auto query = state_->begin_usage_query(subject);
  for (std::size_t unit = 1; unit < kEnvoyUnitNames.size(); ++unit) {
    query->request.charges.push_back(
        {&envoy_window(envoy_unit_of_number(unit), 1), query->match.subject});
  }
  state_->counters.reset(query->request, [query, done = std::move(done)](bool succeeded) {
    done({.result = succeeded ? Result::kAllowed : Result::kUnavailable,
          .subject = query->match.subject});
  });
}

EnvoyStats& EnvoyLimiter::stats() { return state_->stats; }

}  // namespace headgate
