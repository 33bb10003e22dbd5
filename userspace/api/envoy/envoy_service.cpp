#include "api/envoy/envoy_service.hpp"

#include <algorithm>
#include <utility>

#include "api/check/gateway_request.hpp"
#include "api/envoy/envoy_json.hpp"
#include "api/envoy/envoy_protobuf.hpp"
#include "api/envoy/envoy_translation.hpp"
#include "limiter/envoy_limiter.hpp"

namespace headgate {
namespace {

constexpr std::string_view kShouldRateLimit =
    "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
constexpr std::size_t kKeptDescriptors = 16;

}  // namespace

EnvoyService::EnvoyService(ApiWorker worker, const ApiProbes& probes)
    : worker_(worker), health_(*worker.loop, probes.why_not_ready) {}

void EnvoyService::serve_grpc(GrpcCall& call) {
  try {
    if (call.method == kShouldRateLimit) return should_rate_limit(call);
    if (call.method == "/grpc.health.v1.Health/Check") return health_.check(call);
    if (call.method == "/grpc.health.v1.Health/Watch") return health_.watch(call);
    call.finish(GrpcStatus::kUnimplemented, "unknown method");
  } catch (const RequestError& error) {
    call.finish(GrpcStatus::kInvalidArgument, error.what());
  }
}

void EnvoyService::should_rate_limit(GrpcCall& call) {
  const Policy& policy = *worker_.limiter->policy();
  if (!token_matches(policy.api, call.token)) {
    return call.finish(GrpcStatus::kUnauthenticated,
                       "the headgate-token metadata is missing or wrong");
  }
  const Micros store_timeout = policy.store.timeout;
  Pending& pending = take_pending();
  pending.call = &call;
  pending.began_at = std::chrono::steady_clock::now();
  decide(pending, [&] { decode_envoy_request(call.message, pending.request); });
  // Envoy's deadline may be shorter than store.timeout. A call that misses it passes, whatever
  // on_failure says, so an answer goes out while a quarter of the time is left.
  if (pending.call == nullptr || !call.timeout || *call.timeout > 3 * store_timeout) return;
  pending.answer_by = pending.began_at + *call.timeout * 3 / 4;
  wake_at(pending.answer_by);
}

void EnvoyService::serve_json(HttpExchange& exchange) {
  Pending& pending = take_pending();
  pending.exchange = &exchange;
  decide(pending,
         [&] { parse_envoy_request(exchange.request.body, pending.body, pending.request); });
}

template <typename Read>
void EnvoyService::decide(Pending& pending, const Read& read) {
  const auto answered = [this, &pending](const EnvoyResponse& response) {
    conclude(pending, response);
  };
  try {
    read();
    pending.by_rules = worker_.envoy_limiter->check(pending.request, answered);
    if (!pending.by_rules) decide_by_tiers(pending);
  } catch (...) {
    worker_.envoy_limiter->stats().count_service_error();
    release(pending);
    throw;
  }
}

void EnvoyService::decide_by_tiers(Pending& pending) {
  CheckRequest check;
  try {
    check = check_of_request(pending.request);
    worker_.limiter->check(check, [this, &pending](const Decision& decision) {
      conclude(pending, response_of_decision(decision, pending.request,
                                             worker_.limiter->policy()->api.headers));
    });
  } catch (const RequestError& error) {
    const auto refusal = response_of_error(check, pending.request, error);
    if (!refusal) throw;
    conclude(pending, *refusal);
  }
}

void EnvoyService::conclude(Pending& pending, const EnvoyResponse& response) {
  answer(pending, response);
  release(pending);
}

void EnvoyService::answer(Pending& pending, const EnvoyResponse& response) {
  if (HttpExchange* exchange = std::exchange(pending.exchange, nullptr)) {
    exchange->response.status = response.over_limit ? 429 : 200;
    exchange->response.content_type = "application/json";
    exchange->response.body = serialize_envoy_response(pending.request, response);
    exchange->finish();
  }
  if (pending.call == nullptr) return;
  worker_.envoy_limiter->stats().count_call(
      std::chrono::round<Micros>(std::chrono::steady_clock::now() - pending.began_at));
  encode_envoy_response(pending.request, response, reply_);
  std::exchange(pending.call, nullptr)->answer(reply_);
}

EnvoyService::Pending& EnvoyService::take_pending() {
  if (idle_.empty()) return pending_.emplace_back();
  Pending& pending = *idle_.back();
  idle_.pop_back();
  return pending;
}

void EnvoyService::release(Pending& pending) {
  pending.call = nullptr;
  pending.exchange = nullptr;
  pending.body = nullptr;
  pending.answer_by = SteadyTime::max();
  std::vector<EnvoyDescriptor>& descriptors = pending.request.descriptors;
  descriptors.clear();
  if (descriptors.capacity() > kKeptDescriptors) descriptors.shrink_to_fit();
  idle_.push_back(&pending);
}

// One timer serves all calls, since nearly every one is answered in time.
void EnvoyService::wake_at(SteadyTime time) {
  if (time >= wakes_at_) return;
  wakes_at_ = time;
  worker_.loop->after(std::chrono::ceil<Micros>(time - std::chrono::steady_clock::now()),
                      [this, time] {
                        if (time == wakes_at_) answer_the_late();
                      });
}

void EnvoyService::answer_the_late() {
  const Policy& policy = *worker_.limiter->policy();
  const bool deny = policy.store.on_failure == OnFailure::kDeny;
  const Decision undecided{.result = deny ? Result::kUnavailable : Result::kAllowed,
                           .at = system_now(),
                           .degraded = true};
  const SteadyTime now = std::chrono::steady_clock::now();
  SteadyTime next = wakes_at_ = SteadyTime::max();
  for (Pending& pending : pending_) {
    if (pending.call == nullptr) continue;
    if (pending.answer_by > now) {
      next = std::min(next, pending.answer_by);
    } else if (pending.by_rules) {
      answer(pending, worker_.envoy_limiter->undecided(pending.request));
    } else {
      answer(pending, response_of_decision(undecided, pending.request, policy.api.headers));
    }
  }
  wake_at(next);
}

}  // namespace headgate
