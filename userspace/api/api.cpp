#include "api/api.hpp"

#include <atomic>
#include <deque>
#include <list>
#include <utility>

#include "api/check/http_routes.hpp"
#include "api/envoy/envoy_service.hpp"
#include "transport/grpc/grpc.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

// A Unix socket is guarded by its permissions.
std::optional<TlsIdentity> tls_for(const ListenAddress& address, const ApiPolicy& policy) {
  return address.unix_path.empty() ? policy.tls : std::nullopt;
}

}  // namespace

void validate_api(const ApiPolicy& policy) {
  if (policy.tls) validate_tls(*policy.tls);
}

struct Api::State {
  using Serve = void (HttpRoutes::*)(HttpExchange&);

  std::vector<ApiWorker> workers;
  std::vector<std::unique_ptr<HttpRoutes>> routes;  // one for each worker
  std::deque<EnvoyService> envoy_services;          // likewise
  std::list<HttpServer> plain_servers;
  std::list<HttpServer> tls_servers;
  std::optional<GrpcServer> grpc_server;
  bool started = false;
  std::atomic<bool> draining = false;

  void listen(const ListenAddress& address, Serve serve, const std::optional<TlsIdentity>& tls) {
    std::vector<HttpWorker> handlers;
    handlers.reserve(workers.size());
    for (std::size_t i = 0; i < workers.size(); ++i) {
      handlers.push_back({workers[i].loop, std::bind_front(serve, routes[i].get())});
    }
    (tls ? tls_servers : plain_servers)
        .emplace_back(open_listener(address), std::move(handlers),
                      HttpOptions{.tls = tls, .bodiless_path = std::string(kAuthPath)});
  }

  void listen_for_grpc(const ListenAddress& address, const std::optional<TlsIdentity>& tls) {
    std::vector<GrpcWorker> handlers;
    handlers.reserve(workers.size());
    for (std::size_t i = 0; i < workers.size(); ++i) {
      handlers.push_back(
          {workers[i].loop, std::bind_front(&EnvoyService::serve_grpc, &envoy_services[i])});
    }
    grpc_server.emplace(open_listener(address), std::move(handlers), tls);
  }
};

Api::Api(const ApiPolicy& policy, std::vector<ApiWorker> workers, const ApiProbes& of_daemon)
    : state_(new State{.workers = std::move(workers)}) {
  ApiProbes probes = of_daemon;
  probes.why_not_ready = [state = state_.get(), ask = of_daemon.why_not_ready] {
    return state->draining ? "the daemon is stopping" : ask();
  };
  for (const ApiWorker& worker : state_->workers) {
    EnvoyService& envoy = state_->envoy_services.emplace_back(worker, probes);
    state_->routes.push_back(std::make_unique<HttpRoutes>(worker, probes, envoy));
  }
  for (const ListenAddress& address : policy.listen) {
    state_->listen(address, &HttpRoutes::serve_api, tls_for(address, policy));
  }
  if (policy.metrics_listen) {
    state_->listen(*policy.metrics_listen, &HttpRoutes::serve_monitoring, std::nullopt);
  }
  if (policy.grpc_listen)
    state_->listen_for_grpc(*policy.grpc_listen, tls_for(*policy.grpc_listen, policy));
}

Api::~Api() = default;

void Api::start() { state_->started = true; }

void Api::begin_draining() { state_->draining = true; }

void Api::stop() {
  if (std::exchange(state_->started, false) && state_->grpc_server)
    state_->grpc_server->shut_down();
}

void Api::reload(const ApiPolicy& policy) {
  if (!policy.tls) return;
  for (HttpServer& server : state_->tls_servers) server.set_tls(*policy.tls);
  if (state_->grpc_server && tls_for(*policy.grpc_listen, policy))
    state_->grpc_server->set_tls(*policy.tls);
}

}  // namespace headgate
