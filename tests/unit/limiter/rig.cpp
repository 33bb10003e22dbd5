#include "rig.hpp"

#include <spdlog/spdlog.h>

#include "accounts/open_account_store.hpp"
#include "config/load_policy.hpp"
#include "unit/counters/shared_servers.hpp"

namespace headgate::test {
namespace {

StorePolicy store_policy(StoreKind kind) {
  if (kind == StoreKind::kMemory) return {};
  static int prefixes = 0;
  return {.redis = shared_redis(),
          .prefix = "test" + std::to_string(++prefixes),
          .timeout = std::chrono::seconds(20)};
}

Answer answer_of(const Decision& decision) {
  Answer answer{.result = decision.result,
                .tier = std::string(decision.tier),
                .route = std::string(decision.route),
                .subject = std::string(decision.subject),
                .anonymous = decision.anonymous,
                .retry_after = decision.retry_after,
                .delay = decision.delay,
                .ticket = decision.ticket};
  EXPECT_FALSE(decision.degraded);
  if (decision.most_restrictive != nullptr) {
    answer.most_restrictive = decision.most_restrictive->limit->name;
    answer.remaining = decision.most_restrictive->remaining;
  }
  for (const LimitStatus& status : decision.limits) {
    answer.statuses.push_back(status.limit->name + "=" + std::to_string(status.remaining));
    if (status.violated) answer.violated.push_back(status.limit->name);
  }
  return answer;
}

}  // namespace

void LimiterRig::SetUp() {
  spdlog::set_level(spdlog::level::err);
  if (GetParam() == StoreKind::kRedis) {
    SKIP_WITHOUT_REDIS();
  }
}

void LimiterRig::configure(std::string_view yaml, const AddressSet& edge_allow) {
  const PolicyPtr parsed = parse_policy(yaml).policy;
  if (!policy) policy.emplace(parsed);
  policy->set(parsed, std::make_shared<const AddressSet>(edge_allow));
  if (limiter) return;
  const Clock clock = [this] { return now; };
  account_store = open_account_store({}, database, account_cache, clock);
  counters.emplace(store_policy(GetParam()), nullptr, clock, TimeSource::kClockForTests);
  store = counters->store_for(loop);
  abuse.emplace(*policy, account_cache, *account_store, clock, nullptr);
  detector.emplace(*abuse, *policy, account_cache, *store);
  limiter.emplace(LimiterInputs{*policy, account_cache, *account_store, clock}, *store,
                  std::vector<DecisionListener*>{&stats.new_listener(), &*detector});
}

void LimiterRig::await(const std::function<void(std::function<void()>)>& start) {
  bool answered = false;
  bool running = false;
  start([&] {
    answered = true;
    if (running) loop.stop();
  });
  running = !answered;
  if (running) loop.run();
}

Answer LimiterRig::await_answer(const std::function<void(RateLimiter::Decided)>& start) {
  Answer answer;
  await([&](const auto& done) {
    start([&answer, done](const Decision& decision) {
      answer = answer_of(decision);
      done();
    });
  });
  return answer;
}

Answer LimiterRig::check(const CheckRequest& request) {
  Answer answer = await_answer([&](auto done) { limiter->check(request, std::move(done)); });
  // A request counts for or against a ban after it is answered, in up to three calls. The store
  // answers in order.
  for (int call = 0; call < 3 && policy->get()->bans; ++call) usage("key:-");
  abuse->bans.flush();
  return answer;
}

int LimiterRig::allowed_of(int requests, const CheckRequest& request) {
  int allowed = 0;
  while (requests-- > 0) allowed += check(request).allowed() ? 1 : 0;
  return allowed;
}

SettleResult LimiterRig::settle(const SettleRequest& request) {
  SettleResult outcome{};
  await([&](const auto& done) {
    limiter->settle(request, [&outcome, done](SettleResult result) {
      outcome = result;
      done();
    });
  });
  return outcome;
}

Answer LimiterRig::describe(const CheckRequest& request) {
  return await_answer([&](auto done) { limiter->describe(request, std::move(done)); });
}

Answer LimiterRig::usage(std::string_view subject) {
  return await_answer([&](auto done) { limiter->usage(subject, std::move(done)); });
}

void LimiterRig::move_windows(std::string_view subject) {
  await_answer([&](RateLimiter::Decided done) { limiter->move_windows(subject, std::move(done)); });
}

Answer LimiterRig::reset(std::string_view subject) {
  return await_answer([&](auto done) { limiter->reset(subject, std::move(done)); });
}

std::string LimiterRig::faulty_member(const CheckRequest& request) {
  try {
    check(request);
  } catch (const RequestError& error) {
    return error.member();
  }
  return "none";
}

void LimiterRig::put_key(const std::string& id, const std::string& tier,
                         const std::string& tenant) {
  const ApiKey key{id, hash_secret("secret-" + id), tier, tenant};
  account_store->put_keys({&key, 1});
}

std::optional<Ban> LimiterRig::ban_on(std::string_view address) {
  return account_cache.ban_covering(parse_address(address).value(), now);
}

}  // namespace headgate::test
