#include "limiter/rate_limiter.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "algorithms/live_counter.hpp"
#include "identity/credentials.hpp"
#include "limiter/charge_list.hpp"
#include "limiter/request_charges.hpp"
#include "limiter/request_checks.hpp"
#include "limiter/route_table.hpp"
#include "limiter/ticket_issuer.hpp"
#include "limiter/usage_meter.hpp"
#include "limiter/usage_query.hpp"

namespace headgate {
namespace {

// One thread's working copy of a policy. Sharing it would have all threads write to one reference
// count.
struct CompiledPolicy {
  explicit CompiledPolicy(const LimiterInputs& inputs)
      : version(inputs.policy.version()),
        policy(inputs.policy.get()),
        edge_allow(inputs.policy.edge_allow()),
        routes(policy->routes),
        tokens(*policy, inputs.key_sets, inputs.token_clock) {}

  std::uint64_t version;
  PolicyPtr policy;
  ActivePolicy::EdgeAllow edge_allow;
  RouteTable routes;
  TokenVerifier tokens;
  CustomLimits custom_limits;
};

// A call between its start and the store's answer. It is used again, with the memory that it holds.
struct PendingDecision {
  std::shared_ptr<CompiledPolicy> rules;
  Instant began_at;
  // The first is the caller. Any others are further keys and tokens that the request offers.
  std::vector<Caller> callers = std::vector<Caller>(1);
  std::size_t subject_hash = 0;
  bool is_preflight = false;
  ChargeList charges;
  UsageMeter meter;
  Decision decision;
  RateLimiter::Decided done;

  [[nodiscard]] const Caller& caller() const { return callers.front(); }
};

struct PendingSettlement {
  PendingSettlement(std::shared_ptr<CompiledPolicy> in_force, Ticket redeemed,
                    const SettleRequest& request, const AccountCache& account_cache)
      : rules(std::move(in_force)),
        ticket(std::move(redeemed)),
        settlement(settlement_of(ticket, request, *rules->policy)),
        use(settled_use(ticket, request, *rules->policy)) {
    if (settlement.adjustments.empty()) return;
    const CallerTerms terms = terms_on_ticket(ticket, account_cache);
    for (Adjustment& adjustment : settlement.adjustments)
      adjustment.limit = &rules->custom_limits.of(*adjustment.limit, terms, adjustment.subject);
  }

  std::shared_ptr<CompiledPolicy> rules;  // holds the limits
  Ticket ticket;
  Settlement settlement;
  MeteredUse use;
};

}  // namespace

struct RateLimiter::State {
  enum class Admission : std::uint8_t { kByLimits, kAlways, kNever };

  State(LimiterInputs inputs, CounterStore& store, std::vector<DecisionListener*> listeners)
      : shared(std::move(inputs)),
        counters(store),
        listeners(std::move(listeners)),
        tickets(shared.account_store, shared.quota_names),
        rules(std::make_shared<CompiledPolicy>(shared)) {}

  const std::shared_ptr<CompiledPolicy>& current_rules() {
    if (shared.policy.version() != rules->version || rules->custom_limits.is_full())
      previous_rules = std::exchange(rules, std::make_shared<CompiledPolicy>(shared));
    return rules;
  }

  // If `identify` throws, the call stays idle.
  template <typename Identify>
  PendingDecision& begin(Decided done, const Identify& identify) {
    if (idle_calls.empty()) idle_calls.push_back(&calls.emplace_back());
    PendingDecision& call = *idle_calls.back();
    if (call.rules != current_rules()) call.rules = rules;
    call.callers.resize(1);
    call.began_at = shared.clock();
    identify(call.callers, *rules->policy, call.began_at);
    idle_calls.pop_back();
    call.subject_hash = std::hash<std::string_view>()(call.caller().subject());
    for (DecisionListener* listener : listeners) listener->expect_subject(call.subject_hash);
    call.charges.custom_limits = &rules->custom_limits;
    call.done = std::move(done);
    call.charges.start();
    call.decision.limits.clear();
    call.decision.ticket.clear();
    call.decision = {.at = call.began_at,
                     .tier = call.caller().tier->name,
                     .subject = call.caller().subject(),
                     .anonymous = call.caller().anonymous,
                     .limits = std::move(call.decision.limits),
                     .ticket = std::move(call.decision.ticket)};
    return call;
  }

  PendingDecision& begin_request(const CheckRequest& request, Decided done) {
    check_bounds(request);
    return begin(
        std::move(done), [&](std::vector<Caller>& callers, const Policy& policy, Instant now) {
          offered.look_up(request, shared.account_cache, rules->tokens, now);
          offered.identify(request, policy, shared.account_cache, callers);
          // The application may go by any of them, so one that is forbidden is the caller.
          const auto forbidden = std::ranges::find_if(callers, [now](const Caller& caller) {
            return caller.terms.denial(now) != Denial::kNone;
          });
          if (forbidden != callers.end()) std::rotate(callers.begin(), forbidden, forbidden + 1);
        });
  }

  PendingDecision& begin_usage_query(std::string_view subject, Decided done) {
    PendingDecision& call = begin(
        std::move(done), [&](std::vector<Caller>& callers, const Policy& policy, Instant /*now*/) {
          identify_subject(subject, policy, shared.account_cache, callers.front());
        });
    list_limits_of_subject(call.caller(), *call.rules->policy, shared.quota_names, call.charges);
    return call;
  }

  [[nodiscard]] std::optional<Ban> ban_on(const Caller& caller, Instant now) const {
    const AccountCache& account_cache = shared.account_cache;
    const Address address = caller.client->address;
    // An automatic ban is for whoever else shares a known caller's address.
    std::optional<Ban> ban = caller.anonymous ? account_cache.ban_covering(address, now)
                                              : account_cache.manual_ban_covering(address, now);
    if (ban || !caller.client->behind_nat64) return ban;
    // Release 0.1.0 stored a target as it was spelled.
    ban = account_cache.manual_ban_covering(nat64_form({address}).base, now);
    return ban && unmap_nat64(ban->target) != ban->target ? ban : std::nullopt;
  }

  // Letting it pass as anonymous would let a caller shed its quota, by sending bad tokens first.
  static Admission refuse_unchecked_token(Decision& decision) {
    static const Limit bad_tokens{.name = "bad-tokens",
                                  .per = Per::kIp,
                                  .count = FailedSignatureBudget::kSharedPerSecond,
                                  .burst = FailedSignatureBudget::kSharedPerSecond,
                                  .period = {std::chrono::seconds(1)}};
    decision.result = Result::kRefused;
    decision.retry_after = bad_tokens.period.length;
    decision.most_restrictive = &decision.limits.emplace_back(LimitStatus{
        .limit = &bad_tokens, .reset_after = bad_tokens.period.length, .violated = true});
    return Admission::kNever;
  }

  // What the client's address alone decides. A ban is written into the decision.
  Admission admission_by_address(PendingDecision& call, bool bans_apply = true) const {
    if (!call.caller().client) return Admission::kByLimits;
    const Policy& policy = *call.rules->policy;
    const Address address = call.caller().client->address;
    if (policy.api.allow.contains(address)) return Admission::kAlways;
    const std::optional<Ban> ban = ban_on(call.caller(), call.began_at);
    if (!ban || !bans_apply || policy.clients.proxies.contains(address) ||
        call.rules->edge_allow->contains(address))
      return Admission::kByLimits;
    call.decision.result = Result::kBanned;
    if (ban->expires_at) call.decision.retry_after = *ban->expires_at - call.began_at;
    return Admission::kNever;
  }

  // No allow list or exempt route lifts a suspension or an expiry.
  static Admission unless_forbidden(PendingDecision& call, Admission admission) {
    if (admission == Admission::kNever) return admission;
    call.decision.denial = call.caller().terms.denial(call.began_at);
    if (call.decision.denial == Denial::kNone) return admission;
    call.decision.result = Result::kForbidden;
    return Admission::kNever;
  }

  // Calls `then`, which captures no more than std::function holds without allocating.
  template <typename Then>
  void ask_store(PendingDecision& call, Then then) {
    call.charges.finish();
    if (call.charges.routes.empty()) return then(ChargeResult());
    counters.charge(call.charges.request, std::move(then));
  }

  void finish_check(PendingDecision& call, const ChargeResult& result) {
    const ChargeRequest& request = call.charges.request;
    Decision& decision = call.decision;
    if (!request.charges.empty()) build_decision(call.charges, result, call.caller(), decision);
    if (!request.dry_run && !request.reported) {
      if (decision.result == Result::kAllowed && request.wants_ticket)
        tickets.issue(request, result, call.caller(), call.meter.use(), decision);
      emit_event(call, result);
    }
    if (!result.repeated) call.meter.finish(decision, listeners);
    if (!request.dry_run && !call.rules->policy->webhooks.empty()) emit_counters(request, result);
    // The allowance for preflights is not the caller's limit, so it shows only in a refusal.
    if (call.is_preflight && decision.result == Result::kAllowed) {
      decision.limits.clear();
      decision.most_restrictive = nullptr;
    }
    deliver(call);
  }

  void emit_event(const PendingDecision& call, const ChargeResult& result) {
    shadow_refusals.clear();
    for (std::size_t index = 0; index < result.statuses.size(); ++index) {
      const Limit* limit = call.charges.request.charges[index].limit;
      if (limit->shadow && !result.statuses[index].fits) shadow_refusals.push_back(limit);
    }
    const Instant now = shared.clock();
    const DecisionEvent event{.decision = call.decision,
                              .subject_hash = call.subject_hash,
                              .client = call.caller().client,
                              .client_subject = call.caller().ip,
                              .shadow_refusals = shadow_refusals,
                              .at = now,
                              .took = std::max(now - call.began_at, Micros::zero())};
    for (DecisionListener* listener : listeners) listener->on_decision(event);
  }

  void emit_counters(const ChargeRequest& request, const ChargeResult& result) const {
    for (DecisionListener* listener : listeners) listener->on_counters(request, result);
  }

  // The store does not say where a settlement has left its counters. `owner` holds their limits.
  void emit_counters_after(const Settlement& settlement, const std::shared_ptr<const void>& owner) {
    const auto request = std::make_shared<ChargeRequest>(ChargeRequest{.dry_run = true});
    for (const Adjustment& adjustment : settlement.adjustments) {
      if (adjustment.change > 0 && is_quota(*adjustment.limit))
        request->charges.push_back({.limit = adjustment.limit, .subject = adjustment.subject});
    }
    if (request->charges.empty()) return;
    counters.charge(*request, [this, request, owner](const ChargeResult& result) {
      emit_counters(*request, result);
    });
  }

  // Reads the listed counters. `trim` may drop some from the answer.
  void report(PendingDecision& call, void (*trim)(const Caller&, const Policy&, Decision&)) {
    call.charges.request.dry_run = true;
    ask_store(call, [this, &call, trim](ChargeResult result) {
      // A spent limit is a finding here, not a refusal.
      result.admitted = true;
      if (!result.statuses.empty())
        build_decision(call.charges, result, call.caller(), call.decision);
      if (trim != nullptr) trim(call.caller(), *call.rules->policy, call.decision);
      call.decision.delay = {};
      call.decision.most_restrictive =
          with_least_left(call.decision.limits, /*of_any_request=*/true);
      deliver(call);
    });
  }

  void describe(PendingDecision& call, Admission admission) {
    if (admission == Admission::kByLimits)
      list_limits_of_caller(call.caller(), *call.rules->policy, call.charges);
    report(call, nullptr);
  }

  // An answer tells a key that is known from one that is not, so guesses are limited.
  void describe_after_guesses(PendingDecision& call, std::size_t guesses) {
    const ApiPolicy& api = call.rules->policy->api;
    call.charges.add(*api.unknown_keys, LimitList::of(api), call.caller(),
                     std::min(static_cast<std::int64_t>(guesses),
                              std::max<std::int64_t>(api.unknown_keys->burst, 1)));
    ask_store(call, [this, &call](const ChargeResult& result) {
      if (result.admitted) {
        call.charges.start();
        return describe(call, Admission::kByLimits);
      }
      build_decision(call.charges, result, call.caller(), call.decision);
      emit_event(call, result);
      deliver(call);
    });
  }

  void deliver(PendingDecision& call) {
    std::exchange(call.done, nullptr)(call.decision);
    if (call.rules != rules) call.rules.reset();
    idle_calls.push_back(&call);
  }

  const LimiterInputs shared;
  CounterStore& counters;
  const std::vector<DecisionListener*> listeners;
  TicketIssuer tickets;
  // Of the request in hand, and kept for their memory.
  OfferedCredentials offered;
  std::vector<const Limit*> shadow_refusals;
  std::shared_ptr<CompiledPolicy> rules;
  // Whoever called policy() just before a reload may still be reading it.
  std::shared_ptr<CompiledPolicy> previous_rules;
  std::deque<PendingDecision> calls;
  std::vector<PendingDecision*> idle_calls;
};

RateLimiter::RateLimiter(LimiterInputs inputs, CounterStore& counters,
                         std::vector<DecisionListener*> listeners)
    : state_(std::make_unique<State>(std::move(inputs), counters, std::move(listeners))) {}

RateLimiter::~RateLimiter() = default;

const PolicyPtr& RateLimiter::policy() { return state_->current_rules()->policy; }

void RateLimiter::check(const CheckRequest& request, Decided done) {
  State& state = *state_;
  PendingDecision& call = state.begin_request(request, std::move(done));
  const RouteMatch& match = call.rules->routes.match(request);
  if (!match.routes.empty()) call.decision.route = match.routes.front()->name;
  call.is_preflight = match.preflight;
  call.charges.request.wants_ticket = request.will_settle;
  call.charges.request.dry_run = request.dry_run;
  // Use that is reported was admitted before any ban.
  State::Admission admission = state.admission_by_address(call, /*bans_apply=*/!request.reported);
  // A browser shows a page the refusal of a request only if its preflight has passed.
  if (!request.reported && !match.preflight) admission = State::unless_forbidden(call, admission);
  if (admission == State::Admission::kByLimits && state.offered.has_unchecked_token && !match.free)
    admission = State::refuse_unchecked_token(call.decision);
  if (admission == State::Admission::kByLimits)
    list_request_charges(request, call.callers, match, *call.rules->policy, call.charges);
  call.meter.start(request, call.callers, match, *call.rules->policy);
  if (call.decision.result == Result::kAllowed)
    call.meter.add_repeat_check(request, call.callers, *call.rules->policy, call.charges);
  state.ask_store(
      call, [&state, &call](const ChargeResult& result) { state.finish_check(call, result); });
}

void RateLimiter::settle(const SettleRequest& request, std::function<void(SettleResult)> done) {
  check_bounds(request);
  Ticket ticket = state_->tickets.redeem(request.ticket, *policy());
  if (state_->shared.clock() >= ticket.charged_at + kTicketLifetime)
    return done(SettleResult::kExpired);
  // Even one that changes nothing goes to the store, which is what uses the ticket up.
  const auto pending = std::make_shared<PendingSettlement>(
      state_->current_rules(), std::move(ticket), request, state_->shared.account_cache);
  State& state = *state_;
  state.counters.settle(
      pending->settlement, [&state, pending, done = std::move(done)](SettlementResult result) {
        switch (result.outcome) {
          case SettlementResult::Outcome::kApplied:
            meter_settlement(pending->ticket, pending->use, result.degraded, state.listeners);
            if (!pending->rules->policy->webhooks.empty())
              state.emit_counters_after(pending->settlement, pending);
            return done(SettleResult::kSettled);
          case SettlementResult::Outcome::kAlreadySettled:
            return done(SettleResult::kAlreadySettled);
          case SettlementResult::Outcome::kUnavailable:
            return done(SettleResult::kUnavailable);
        }
      });
}

void RateLimiter::describe(const CheckRequest& request, Decided done) {
  PendingDecision& call = state_->begin_request(request, std::move(done));
  const State::Admission admission =
      State::unless_forbidden(call, state_->admission_by_address(call));
  const std::size_t guesses = state_->offered.guesses;
  if (admission == State::Admission::kByLimits && guesses != 0 &&
      call.rules->policy->api.unknown_keys)
    return state_->describe_after_guesses(call, guesses);
  state_->describe(call, admission);
}

void RateLimiter::usage(std::string_view subject, Decided done) {
  state_->report(state_->begin_usage_query(subject, std::move(done)), keep_relevant_limits);
}

void RateLimiter::move_windows(std::string_view subject, Decided done) {
  State& state = *state_;
  PendingDecision& call = state.begin_usage_query(subject, std::move(done));
  call.charges.request.reported = true;
  state.ask_store(call, [&state, &call](const ChargeResult&) { state.deliver(call); });
}

void RateLimiter::reset(std::string_view subject, Decided done) {
  State& state = *state_;
  PendingDecision& call = state.begin_usage_query(subject, std::move(done));
  const Policy& policy = *call.rules->policy;
  const auto add = [&](const Limit& limit) {
    call.charges.add(limit, LimitList::of(policy.api), call.caller(), 0);
  };
  if (policy.bans && call.caller().client) add(policy.bans->after);
  if (policy.api.preflights) add(*policy.api.preflights);
  if (policy.api.unknown_keys) add(*policy.api.unknown_keys);
  call.charges.finish();
  if (call.charges.routes.empty()) return state.deliver(call);
  state.counters.reset(call.charges.request, [&state, &call](bool succeeded) {
    if (!succeeded) call.decision.result = Result::kUnavailable;
    state.deliver(call);
  });
}

}  // namespace headgate
