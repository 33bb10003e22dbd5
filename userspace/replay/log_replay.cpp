// An access log, through the limiter.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "counters/counters.hpp"
#include "identity/client_address.hpp"
#include "replay/limit_suggester.hpp"
#include "replay/log_fields.hpp"
#include "replay/log_reader.hpp"
#include "replay/replay.hpp"
#include "replay/simulation.hpp"
#include "replay/top_refused.hpp"

namespace headgate::replay {
namespace {

// Beyond what the reader puts in order.
constexpr Micros kLogDisorder = std::chrono::seconds(10);
constexpr std::uint64_t kRequestsBetweenUpkeep = 1 << 16;

std::span<const ApiKey> known_keys(const Options& options) {
  return options.keys ? std::span(*options.keys) : std::span<const ApiKey>();
}

// Admits everything, and measures what each caller asks of its tier. A second limiter runs on it,
// so that callers, costs and exemptions are the real ones, and no refusal or ban hides a request.
class TierSuggester final : public CounterStore {
 public:
  TierSuggester(const Options& options, const Clock& clock)
      : clock_(clock), simulation_(measuring(*options.policy), known_keys(options), *this, clock) {}

  void measure(CheckRequest request) {
    request.will_settle = false;
    simulation_.limiter().check(request, [](const Decision& /*decision*/) {});
  }

  void suggest(double share, Report& report) const { suggester_.suggest(share, report); }

 private:
  // Each tier gets one limit, whose counter_id is the number of its group.
  PolicyPtr measuring(Policy policy) {
    policy.bans.reset();
    policy.api.limits.clear();
    for (Route& route : policy.routes) route.limits.clear();
    for (auto& [name, tier] : policy.tiers) {
      // A suggestion enforces only where a limit of this kind did.
      bool has_shadow = false;
      bool has_enforced = false;
      for (const Limit& limit : tier.limits) {
        if (limit.per != Per::kCaller || !limit.unit.empty() ||
            limit.algorithm == Algorithm::kConcurrency)
          continue;
        if (limit.shadow)
          has_shadow = true;
        else if (limit.period.length < kShortestQuotaPeriod)
          has_enforced = true;
      }
      const bool shadow = has_shadow && !has_enforced;
      const bool blocks = std::ranges::count(tier.limits, 0, &Limit::count) != 0;
      tier.limits.clear();
      if (tier.unlimited || blocks) continue;
      tier.limits.push_back({.name = name,
                             .counter_id = suggester_.add_group({.name = name, .shadow = shadow}),
                             .count = kMaxAmount,
                             .burst = kMaxAmount,
                             .period = {std::chrono::seconds(1)}});
    }
    return std::make_shared<Policy>(std::move(policy));
  }

  void charge(const ChargeRequest& request, Charged done) override {
    ChargeResult result{.at = clock_(), .admitted = true};
    for (const Charge& charge : request.charges) {
      result.statuses.push_back({.remaining = kMaxAmount});
      suggester_.charge(charge.limit->counter_id, charge.subject, result.at.time_since_epoch(),
                        charge.amount);
    }
    done(result);
  }
  void settle(const Settlement& /*settlement*/, Settled done) override { done({}); }
  void reset(const ChargeRequest& /*request*/, Emptied done) override { done(true); }

  Clock clock_;
  LimitSuggester suggester_;
  Simulation simulation_;
};

bool has_refunds(const Policy& policy) {
  const auto any_in = [](const std::vector<Limit>& limits) {
    return std::ranges::any_of(limits, [](const Limit& limit) { return limit.refund.any(); });
  };
  return any_in(policy.api.limits) || std::ranges::any_of(policy.routes, any_in, &Route::limits) ||
         std::ranges::any_of(policy.tiers,
                             [&](const auto& tier) { return any_in(tier.second.limits); });
}

std::string stand_in_for(std::string_view secret) {
  const SecretHash hash = hash_secret(secret);
  return fmt::format("sha256-{:02x}", fmt::join(std::span(hash).first(8), ""));
}

// As in `curl -u KEY:`. People's logins are shorter than keys, or are e-mail addresses.
bool may_be_key(std::string_view login) {
  constexpr std::size_t kMaxNameBytes = 11;
  return login.size() > kMaxNameBytes && may_be_secret(login) &&
         login.find('.', login.find('@')) == std::string_view::npos;
}

// Leaves the identity that a live check would have believed.
void settle_identity(LoggedRequest& request, bool keys_are_known) {
  // Anyone can send a name or a key; one that the server turned down identifies nobody.
  constexpr int kUnauthorized = 401;
  if (request.status == kUnauthorized) request.user.clear();
  // The report shows these names.
  if (request.user_is_login && may_be_key(request.user)) request.user = stand_in_for(request.user);
  std::string_view token = request.authorization;
  if (!equal_ignoring_case(take_word(token), "Bearer")) token = {};
  if (request.key_id == request.api_key || request.key_id == token) request.key_id.clear();
  if (keys_are_known) return;
  const std::string_view secret = request.api_key.empty() ? token : request.api_key;
  if (!secret.empty() && request.key_id.empty() && request.status != kUnauthorized)
    request.key_id = stand_in_for(secret);
  request.api_key.clear();
  request.authorization.clear();
}

class LogReplay {
 public:
  LogReplay(const Options& options, Report& report)
      : options_(options),
        report_(report),
        settles_(has_refunds(*options.policy)),
        counters_({.max_memory_bytes = options.policy->store.max_memory_bytes}, nullptr, clock_),
        store_(counters_.store_for(unused_loop_)),
        simulation_(options.policy, known_keys(options), *store_, clock_) {
    if (options.suggest_for_share) suggester_.emplace(options, clock_);
  }

  // Throws RequestError.
  void decide(LoggedRequest& logged) {
    settle_identity(logged, options_.keys.has_value());
    CheckRequest request{.api_key = logged.api_key,
                         .key_id = logged.key_id,
                         .user = logged.user,
                         .tenant = logged.tenant,
                         .tier = logged.tier,
                         .ip = logged.ip,
                         .forwarded_for = logged.forwarded_for,
                         .method = logged.method,
                         .host = logged.host,
                         .path = logged.path,
                         .will_settle = settles_};
    offer_api_key(request, logged.authorization);
    ticket_.clear();
    simulation_.limiter().check(request, [this](const Decision& decision) { count(decision); });
    if (!ticket_.empty()) {
      const bool has_status = logged.status >= 100 && logged.status < 600;
      simulation_.limiter().settle(
          {ticket_, has_status ? std::optional(logged.status) : std::nullopt},
          [](SettleResult /*result*/) {});
    }
    simulation_.flush_bans();
    count_omissions(logged);
    if (suggester_) suggester_->measure(request);
    if ((report_.passed + report_.refused) % kRequestsBetweenUpkeep == 0) {
      simulation_.forget_expired(report_.last_at);
      counters_.save();
    }
  }

  void finish() {
    const DecisionCounts counts = simulation_.counts();
    std::map<std::pair<std::string, std::string>, RuleFigures> rules;
    for (const auto& [tier, route, result, count] : counts.decisions) {
      if (count == 0) continue;
      RuleFigures& rule =
          rules.try_emplace({tier, route}, RuleFigures{.tier = tier, .route = route}).first->second;
      (result == Result::kAllowed ? rule.passed : rule.refused) += count;
    }
    for (const auto& [names, rule] : rules) report_.rules.push_back(rule);
    for (const auto& [limit, refused] : refused_by_)
      report_.limits.push_back({.limit = limit, .refused = refused});
    for (const auto& [limit, refused] : counts.shadow) {
      if (refused != 0)
        report_.limits.push_back({.limit = limit, .shadow = true, .refused = refused});
    }
    top_refused_.report(report_, kMostRefusedClients);
    if (const std::uint64_t evictions = counters_.health().evictions; evictions != 0) {
      report_.warnings.push_back(
          fmt::format("{} counters were evicted: they outgrew store.max_memory", evictions));
    }
    if (without_path_ != 0) {
      report_.warnings.push_back(
          fmt::format("{} requests were logged without a path, so no route by path applied to them",
                      without_path_));
    }
    if (without_host_ != 0) {
      report_.warnings.push_back(fmt::format(
          "no host was read for {} requests, so no route with hosts applied to them; a JSON log "
          "can give it as http_host",
          without_host_));
    }
    if (without_client_ != 0) {
      report_.warnings.push_back(fmt::format(
          "{} requests came through a proxy, and the log does not say from whom", without_client_));
    }
    if (suggester_) suggester_->suggest(*options_.suggest_for_share, report_);
  }

 private:
  void count_omissions(const LoggedRequest& logged) {
    const Policy& policy = *options_.policy;
    if (logged.path.empty() && !policy.routes.empty()) ++without_path_;
    if (logged.host.empty() && has_routes_by_host_) ++without_host_;
    if (!logged.forwarded_for.empty() || policy.clients.proxies.empty()) return;
    const auto peer = parse_hop(logged.ip);
    if (peer && policy.clients.proxies.contains(*peer)) ++without_client_;
  }

  void count(const Decision& decision) {
    if (decision.result == Result::kAllowed) {
      ++report_.passed;
      ticket_ = decision.ticket;
      return;
    }
    ++report_.refused;
    top_refused_.add(decision.subject);
    if (decision.result == Result::kBanned) ++refused_by_["ban"];
    for (const LimitStatus& status : decision.limits) {
      if (status.violated) ++refused_by_[status.limit->name];
    }
  }

  const Options& options_;
  Report& report_;
  bool settles_;  // a ticket is costly, and only a refund needs one
  Clock clock_ = [this] { return report_.last_at; };
  EventLoop unused_loop_;
  Counters counters_;
  std::unique_ptr<CounterStore> store_;
  Simulation simulation_;
  std::optional<TierSuggester> suggester_;
  TopRefused top_refused_;
  std::map<std::string, std::uint64_t> refused_by_;
  std::string ticket_;
  const bool has_routes_by_host_ = std::ranges::any_of(
      options_.policy->routes, [](const Route& route) { return !route.hosts.empty(); });
  std::uint64_t without_host_ = 0;
  std::uint64_t without_path_ = 0;
  std::uint64_t without_client_ = 0;
};

}  // namespace

void replay_log(Input& input, const Options& options, Report& report) {
  if (!options.destinations.empty())
    throw InputError("--to applies to captures, and this is not one");
  LogReader reader(input, options.policy->api, report);
  std::optional<LogReplay> replay;
  while (const auto entry = reader.next()) {
    if (!report.advance_to(entry->at, kLogDisorder)) continue;
    if (!replay) replay.emplace(options, report);  // once its clock has a time
    try {
      replay->decide(*entry->request);
    } catch (const RequestError& error) {
      report.count_unreadable(entry->line, printable(error.what()));
    }
  }
  if (replay) replay->finish();
}

}  // namespace headgate::replay
