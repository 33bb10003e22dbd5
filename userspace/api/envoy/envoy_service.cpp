#include "api/envoy/envoy_service.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "api/check/gateway_request.hpp"
#include "api/envoy/envoy_translation.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

using CallFault = RateLimitCall::Fault;

// Null once the call has been answered, by the decision or by its deadline.
using OpenCall = std::shared_ptr<RateLimitCall*>;

// Envoy's deadline may be shorter than store.timeout. A call that misses it passes, whatever
// on_failure says, so an answer goes out while a quarter of the time is left.
void answer_before_deadline(const ApiWorker& worker, const OpenCall& open, Instant deadline) {
  const Micros wait =
      std::chrono::floor<Micros>(deadline - std::chrono::system_clock::now()) * 3 / 4;
  if (wait > 2 * worker.limiter->policy()->store.timeout) return;  // the store gives up first
  worker.loop->after(std::max(wait, Micros::zero()), [open, limiter = worker.limiter] {
    RateLimitCall* call = std::exchange(*open, nullptr);
    if (call == nullptr) return;
    const Policy& policy = *limiter->policy();
    const bool deny = policy.store.on_failure == OnFailure::kDeny;
    const Decision undecided{.result = deny ? Result::kUnavailable : Result::kAllowed,
                             .at = system_now(),
                             .degraded = true};
    call->answer(verdict_of_decision(undecided, policy.api.headers));
  });
}

void decide_call(const ApiWorker& worker, RateLimitCall& call) {
  if (!token_matches(worker.limiter->policy()->api, call.query.token)) {
    return call.fail(CallFault::kUnauthenticated,
                     "the headgate-token metadata is missing or wrong");
  }
  const auto open = std::make_shared<RateLimitCall*>(&call);
  CheckRequest check;
  try {
    check = check_of_query(call.query);
    worker.limiter->check(check, [open, limiter = worker.limiter](const Decision& decision) {
      if (*open == nullptr) return;
      const auto verdict = verdict_of_decision(decision, limiter->policy()->api.headers);
      std::exchange(*open, nullptr)->answer(verdict);
    });
  } catch (const RequestError& error) {
    if (const auto refusal = verdict_of_error(check, error)) return call.answer(*refusal);
    return call.fail(CallFault::kInvalidArgument, error.what());
  } catch (const std::exception& failure) {
    spdlog::error("cannot answer a call from Envoy: {}", printable(failure.what()));
    if (*open != nullptr) call.fail(CallFault::kInternal, "the daemon's log says why");
    *open = nullptr;
  }
  if (*open != nullptr && call.query.deadline) {
    answer_before_deadline(worker, open, *call.query.deadline);
  }
}

}  // namespace

EnvoyService::EnvoyService(FileDescriptor listener, std::vector<ApiWorker> workers,
                           std::optional<TlsIdentity> tls)
    : listener_(std::move(listener)), workers_(std::move(workers)), tls_(std::move(tls)) {}

std::unique_ptr<RateLimitServer> EnvoyService::make_server() const {
  std::vector<RateLimitServer::Handler> handlers;
  handlers.reserve(workers_.size());
  for (const ApiWorker& worker : workers_) {
    handlers.emplace_back([&worker](RateLimitCall& call) {
      worker.loop->post([&worker, &call] { decide_call(worker, call); });
    });
  }
  return std::make_unique<RateLimitServer>(std::move(handlers), tls_);
}

// The old server is destroyed after the lock is released: it waits for the workers, and one of
// them may be waiting for the lock.
void EnvoyService::replace_server(std::unique_ptr<RateLimitServer> successor) {
  {
    const std::lock_guard lock(server_mutex_);
    server_.swap(successor);
  }
  successor.reset();
}

void EnvoyService::start() {
  replace_server(make_server());
  acceptor_.emplace(*workers_.front().loop, std::move(listener_),
                    [this](FileDescriptor connection) {
                      const std::lock_guard lock(server_mutex_);
                      if (server_) server_->adopt(std::move(connection));
                    });
}

void EnvoyService::stop() { replace_server(nullptr); }

void EnvoyService::set_tls(const TlsIdentity& identity) {
  if (!tls_ || tls_->certificate_pem == identity.certificate_pem) return;
  tls_ = identity;
  if (server_) replace_server(make_server());
}

}  // namespace headgate
