#include "rig.hpp"

#include <spdlog/spdlog.h>

#include "policy/loader.hpp"
#include "store/registry/open_registry.hpp"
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
  if (decision.headline != nullptr) {
    answer.headline = decision.headline->limit->name;
    answer.remaining = decision.headline->remaining;
  }
  for (const LimitStanding& standing : decision.limits) {
    answer.standings.push_back(standing.limit->name + "=" + std::to_string(standing.remaining));
    if (standing.violated) answer.violated.push_back(standing.limit->name);
  }
  return answer;
}

}  // namespace

void DeciderRig::SetUp() {
  spdlog::set_level(spdlog::level::err);
  if (GetParam() == StoreKind::kRedis) {
    SKIP_WITHOUT_REDIS();
  }
}

void DeciderRig::configure(std::string_view yaml, const AddressSet& edge_allow) {
  const PolicyPtr parsed = parse_policy(yaml).policy;
  if (!policy) policy.emplace(parsed);
  policy->set(parsed, std::make_shared<const AddressSet>(edge_allow));
  if (decider) return;
  const Clock clock = [this] { return now; };
  registry = open_registry({}, database, directory, clock);
  counters.emplace(store_policy(GetParam()), nullptr, clock, TimeSource::kClockForTests);
  store = counters->store_for(loop);
  abuse.emplace(*policy, directory, *registry, clock, nullptr);
  detector.emplace(*abuse, *policy, directory, *store);
  decider.emplace(LimiterInputs{*policy, directory, *registry, clock}, *store,
                  std::vector<DecisionListener*>{&stats.new_listener(), &*detector});
}

void DeciderRig::await(const std::function<void(std::function<void()>)>& start) {
  bool answered = false;
  bool running = false;
  start([&] {
    answered = true;
    if (running) loop.stop();
  });
  running = !answered;
  if (running) loop.run();
}

Answer DeciderRig::await_answer(const std::function<void(Decider::Decided)>& start) {
  Answer answer;
  await([&](const auto& done) {
    start([&answer, done](const Decision& decision) {
      answer = answer_of(decision);
      done();
    });
  });
  return answer;
}

Answer DeciderRig::check(const CheckRequest& request) {
  Answer answer = await_answer([&](auto done) { decider->check(request, std::move(done)); });
  // A request counts for or against a ban after it is answered, in up to three calls. The store
  // answers in order.
  for (int call = 0; call < 3 && policy->get()->bans; ++call) usage("key:-");
  abuse->bans.flush();
  return answer;
}

int DeciderRig::allowed_of(int requests, const CheckRequest& request) {
  int allowed = 0;
  while (requests-- > 0) allowed += check(request).allowed() ? 1 : 0;
  return allowed;
}

SettleResult DeciderRig::settle(const SettleRequest& request) {
  SettleResult outcome{};
  await([&](const auto& done) {
    decider->settle(request, [&outcome, done](SettleResult result) {
      outcome = result;
      done();
    });
  });
  return outcome;
}

Answer DeciderRig::describe(const CheckRequest& request) {
  return await_answer([&](auto done) { decider->describe(request, std::move(done)); });
}

Answer DeciderRig::usage(std::string_view subject) {
  return await_answer([&](auto done) { decider->usage(subject, std::move(done)); });
}

Answer DeciderRig::reset(std::string_view subject) {
  return await_answer([&](auto done) { decider->reset(subject, std::move(done)); });
}

std::string DeciderRig::faulty_member(const CheckRequest& request) {
  try {
    check(request);
  } catch (const RequestError& error) {
    return error.member();
  }
  return "none";
}

void DeciderRig::put_key(const std::string& id, const std::string& tier,
                         const std::string& tenant) {
  const ApiKey key{id, hash_secret("secret-" + id), tier, tenant};
  registry->put_keys({&key, 1});
}

std::optional<Ban> DeciderRig::ban_on(std::string_view address) {
  return directory.ban_covering(parse_address(address).value(), now);
}

}  // namespace headgate::test
