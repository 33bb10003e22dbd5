#include "limits/decider.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "limits/charge_list.hpp"
#include "limits/conduct.hpp"
#include "limits/credentials.hpp"
#include "limits/hub_state.hpp"
#include "limits/inquiry.hpp"
#include "limits/request_charges.hpp"
#include "limits/request_checks.hpp"
#include "limits/route_table.hpp"
#include "limits/ticket_office.hpp"

namespace headgate {
namespace {

// One thread's working copy of a policy. Sharing it would have all threads write to one reference
// count.
struct Rulebook {
  explicit Rulebook(PolicyPtr from) : policy(std::move(from)), routes(policy->routes) {}

  // Whether an edge rule of this host, or of any other in the fleet, names the tier.
  bool promotes(const Tier* tier, const Directory& directory) {
    if (const std::uint64_t version = directory.promoted_tiers_version();
        std::exchange(promoted_tiers_version, version) != version) {
      std::vector<std::string> names = directory.promoted_tiers();
      for (const EdgeRule& rule : policy->edge.rules)
        names.insert(names.end(), rule.from.tiers.begin(), rule.from.tiers.end());
      promoted_tiers.clear();
      for (const auto& [name, known] : policy->tiers) {
        if (std::ranges::count(names, name) != 0) promoted_tiers.push_back(&known);
      }
    }
    return std::ranges::count(promoted_tiers, tier) != 0;
  }

  DecisionSums::ByResult& row_of(const Tier& tier, const Route* route, DecisionTally& tally) {
    DecisionSums::ByResult*& row = rows[&tier][route];
    if (row == nullptr) row = &tally.row(tier.name, route != nullptr ? route->name : "");
    return *row;
  }

  PolicyPtr policy;
  RouteTable routes;
  std::vector<const Tier*> promoted_tiers;
  std::optional<std::uint64_t> promoted_tiers_version;
  std::unordered_map<const Tier*, std::unordered_map<const Route*, DecisionSums::ByResult*>> rows;
};

// A call between its start and the store's answer. It is used again, with the memory that it holds.
struct Call {
  std::shared_ptr<Rulebook> rules;
  Instant began_at;
  // The first is the caller. Any others are further known keys that the request offers.
  std::vector<Caller> callers = std::vector<Caller>(1);
  std::size_t subject_hash = 0;
  const Route* route = nullptr;
  bool wants_ticket = false;
  bool is_preflight = false;
  ChargeList charges;
  Decision decision;
  Decider::Decided done;

  [[nodiscard]] const Caller& caller() const { return callers.front(); }
};

}  // namespace

struct Decider::State {
  enum class Admission : std::uint8_t { kByLimits, kAlways, kNever };

  State(DecisionHub& owner, DecisionHub::State& shared, CounterStore& store)
      : hub(owner),
        shared(shared),
        counters(store),
        tally(shared.new_tally()),
        tickets(shared.registry),
        conduct(shared.findings, store),
        rules(std::make_shared<Rulebook>(owner.policy())) {}

  const std::shared_ptr<Rulebook>& current_rules() {
    if (shared.newest_policy.load(std::memory_order_acquire) != rules->policy.get())
      previous_rules = std::exchange(rules, std::make_shared<Rulebook>(hub.policy()));
    return rules;
  }

  // If `identify` throws, the call stays idle.
  template <typename Identify>
  Call& begin(Decided done, const Identify& identify) {
    if (idle_calls.empty()) idle_calls.push_back(&calls.emplace_back());
    Call& call = *idle_calls.back();
    if (call.rules != current_rules()) call.rules = rules;
    call.callers.resize(1);
    identify(call.callers, *rules->policy);
    idle_calls.pop_back();
    call.began_at = shared.clock();
    call.route = nullptr;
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

  Call& begin_request(const CheckRequest& request, Decided done) {
    check_bounds(request);
    return begin(std::move(done), [&](std::vector<Caller>& callers, const Policy& policy) {
      offered.look_up(request, shared.directory);
      const std::vector<ApiKey>& keys = offered.known;
      callers.resize(std::max<std::size_t>(keys.size(), 1));
      for (std::size_t index = 0; index < callers.size(); ++index)
        callers[index].identify(request, keys.empty() ? nullptr : &keys[index], policy,
                                shared.directory);
      // Otherwise a second key, offered beside the one that the application goes by, would pay.
      if (!keys.empty() && !request.key_id.empty() &&
          std::ranges::count(keys, request.key_id, &ApiKey::id) == 0)
        callers.emplace_back().identify(request, nullptr, policy, shared.directory);
    });
  }

  Call& begin_inquiry(std::string_view subject, Decided done) {
    Call& call = begin(std::move(done), [&](std::vector<Caller>& callers, const Policy& policy) {
      identify_subject(subject, policy, shared.directory, callers.front());
    });
    list_limits_of_subject(call.caller(), *call.rules->policy, call.charges);
    return call;
  }

  [[nodiscard]] std::optional<Ban> ban_on(const Caller& caller, Instant now) const {
    const Directory& directory = shared.directory;
    const Address address = caller.client->address;
    // An automatic ban is for whoever else shares a known caller's address.
    std::optional<Ban> ban = caller.anonymous ? directory.ban_covering(address, now)
                                              : directory.manual_ban_covering(address, now);
    if (ban || !caller.client->behind_nat64) return ban;
    // Release 0.1.0 stored a target as it was spelled.
    ban = directory.manual_ban_covering(nat64_form({address}).base, now);
    return ban && unmap_nat64(ban->target) != ban->target ? ban : std::nullopt;
  }

  // What the client's address alone decides. A ban is written into the decision.
  Admission admission_by_address(Call& call, bool bans_apply = true) const {
    if (!call.caller().client) return Admission::kByLimits;
    const Policy& policy = *call.rules->policy;
    const Address address = call.caller().client->address;
    if (policy.api.allow.contains(address)) return Admission::kAlways;
    const std::optional<Ban> ban = ban_on(call.caller(), call.began_at);
    if (!ban || !bans_apply || policy.clients.proxies.contains(address) ||
        (shared.in_edge_allow && shared.in_edge_allow(address)))
      return Admission::kByLimits;
    call.decision.result = Result::kBanned;
    if (ban->expires_at) call.decision.retry_after = *ban->expires_at - call.began_at;
    return Admission::kNever;
  }

  // Calls `then`, which captures no more than std::function holds without allocating.
  template <typename Then>
  void ask_store(Call& call, Then then) {
    call.charges.finish();
    if (call.charges.routes.empty()) return then();
    counters.charge(call.charges.transaction, std::move(then));
  }

  void finish_check(Call& call) {
    const Transaction& transaction = call.charges.transaction;
    Decision& decision = call.decision;
    if (!transaction.charges.empty()) conclude(call.charges, call.caller(), decision);
    if (!transaction.dry_run && !transaction.reported) {
      if (decision.result == Result::kAllowed && call.wants_ticket)
        tickets.issue(transaction, decision);
      take_note(call);
    }
    // The allowance for preflights is not the caller's limit, so it shows only in a refusal.
    if (call.is_preflight && decision.result == Result::kAllowed) {
      decision.limits.clear();
      decision.headline = nullptr;
    }
    deliver(call);
  }

  void take_note(const Call& call) {
    const Caller& caller = call.caller();
    const Decision& decision = call.decision;
    Rulebook& book = *call.rules;
    const std::size_t hash = call.subject_hash;
    const Instant now = shared.clock();
    tally.record(book.row_of(*caller.tier, call.route, tally), decision, call.charges.transaction,
                 hash, std::max(now - call.began_at, Micros::zero()));
    if (caller.is == Per::kKey)
      shared.anomalies.observe(decision.subject, hash, now, book.policy->anomalies);
    conduct.note_decision(caller, decision, book.policy, now);
    if (decision.result == Result::kAllowed && book.promotes(caller.tier, shared.directory))
      conduct.note_customer(caller, hash, *book.policy, now);
  }

  // Reads the listed counters. `trim` may drop some from the answer.
  void report(Call& call, void (*trim)(const Caller&, const Policy&, Decision&)) {
    Transaction& transaction = call.charges.transaction;
    transaction.dry_run = true;
    ask_store(call, [this, &call, &transaction, trim] {
      // A spent limit is a finding here, not a refusal.
      transaction.admitted = true;
      if (!transaction.charges.empty()) conclude(call.charges, call.caller(), call.decision);
      if (trim != nullptr) trim(call.caller(), *call.rules->policy, call.decision);
      call.decision.delay = {};
      call.decision.headline = with_least_left(call.decision.limits, /*of_any_request=*/true);
      deliver(call);
    });
  }

  void describe(Call& call, Admission admission) {
    if (admission == Admission::kByLimits)
      list_limits_of_caller(call.caller(), *call.rules->policy, call.charges);
    report(call, nullptr);
  }

  // An answer tells a key that is known from one that is not, so guesses are limited.
  void describe_after_guesses(Call& call, std::size_t guesses) {
    const ApiPolicy& api = call.rules->policy->api;
    call.charges.add(*api.unknown_keys, LimitList::of(api), call.caller(),
                     std::min(static_cast<std::int64_t>(guesses),
                              std::max<std::int64_t>(api.unknown_keys->burst, 1)));
    ask_store(call, [this, &call] {
      if (call.charges.transaction.admitted) {
        call.charges.start();
        return describe(call, Admission::kByLimits);
      }
      conclude(call.charges, call.caller(), call.decision);
      conduct.note_decision(call.caller(), call.decision, call.rules->policy, shared.clock());
      deliver(call);
    });
  }

  void deliver(Call& call) {
    std::exchange(call.done, nullptr)(call.decision);
    if (call.rules != rules) call.rules.reset();
    idle_calls.push_back(&call);
  }

  DecisionHub& hub;
  DecisionHub::State& shared;
  CounterStore& counters;
  DecisionTally& tally;
  TicketOffice tickets;
  OfferedKeys offered;  // of the request in hand
  ConductWatch conduct;
  std::shared_ptr<Rulebook> rules;
  // Whoever called policy() just before a reload may still be reading it.
  std::shared_ptr<Rulebook> previous_rules;
  std::deque<Call> calls;
  std::vector<Call*> idle_calls;
};

Decider::Decider(DecisionHub& hub, CounterStore& counters)
    : state_(std::make_unique<State>(hub, *hub.state_, counters)) {}

Decider::~Decider() = default;

const PolicyPtr& Decider::policy() { return state_->current_rules()->policy; }

void Decider::check(const CheckRequest& request, Decided done) {
  State& state = *state_;
  Call& call = state.begin_request(request, std::move(done));
  call.subject_hash = std::hash<std::string_view>()(call.decision.subject);
  if (call.caller().is == Per::kKey) state.shared.anomalies.prefetch(call.subject_hash);
  const RouteMatch& match = call.rules->routes.match(request);
  if (!match.routes.empty()) {
    call.route = match.routes.front();
    call.decision.route = call.route->name;
  }
  call.is_preflight = match.preflight;
  call.wants_ticket = request.will_settle;
  call.charges.transaction.dry_run = request.dry_run;
  if (const auto& client = call.caller().client; client && !client->claims_to_forward_for.empty())
    state.shared.unlisted_proxies.observe(client->address, client->claims_to_forward_for,
                                          call.began_at);
  // Use that is reported was admitted before any ban.
  if (state.admission_by_address(call, /*bans_apply=*/!request.reported) ==
      State::Admission::kByLimits)
    list_request_charges(request, call.callers, match, *call.rules->policy, call.charges);
  state.ask_store(call, [&state, &call] { state.finish_check(call); });
}

void Decider::settle(const SettleRequest& request, std::function<void(SettleResult)> done) {
  check_bounds(request);
  const Ticket ticket = state_->tickets.redeem(request.ticket);
  if (state_->shared.clock() >= ticket.charged_at + kTicketLifetime)
    return done(SettleResult::kExpired);
  // Even one that changes nothing goes to the store, which is what uses the ticket up.
  const auto settlement = std::make_shared<Settlement>(settlement_of(ticket, request, *policy()));
  state_->counters.settle(*settlement,
                          [settlement, limits = state_->rules, done = std::move(done)] {
                            switch (settlement->outcome) {
                              case Settlement::Outcome::kApplied:
                                return done(SettleResult::kSettled);
                              case Settlement::Outcome::kAlreadySettled:
                                return done(SettleResult::kAlreadySettled);
                              case Settlement::Outcome::kUnavailable:
                                return done(SettleResult::kUnavailable);
                            }
                          });
}

void Decider::describe(const CheckRequest& request, Decided done) {
  Call& call = state_->begin_request(request, std::move(done));
  const State::Admission admission = state_->admission_by_address(call);
  const std::size_t guesses = state_->offered.guesses;
  if (admission == State::Admission::kByLimits && guesses != 0 &&
      call.rules->policy->api.unknown_keys)
    return state_->describe_after_guesses(call, guesses);
  state_->describe(call, admission);
}

void Decider::usage(std::string_view subject, Decided done) {
  state_->report(state_->begin_inquiry(subject, std::move(done)), keep_relevant_limits);
}

void Decider::reset(std::string_view subject, Decided done) {
  State& state = *state_;
  Call& call = state.begin_inquiry(subject, std::move(done));
  const Policy& policy = *call.rules->policy;
  const auto add = [&](const Limit& limit) {
    call.charges.add(limit, LimitList::of(policy.api), call.caller(), 0);
  };
  if (policy.bans && call.caller().client) add(policy.bans->after);
  if (policy.api.preflights) add(*policy.api.preflights);
  if (policy.api.unknown_keys) add(*policy.api.unknown_keys);
  call.charges.finish();
  if (call.charges.routes.empty()) return state.deliver(call);
  state.counters.reset(call.charges.transaction, [&state, &call] {
    if (call.charges.transaction.unavailable) call.decision.result = Result::kUnavailable;
    state.deliver(call);
  });
}

}  // namespace headgate
