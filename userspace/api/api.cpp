#include "api/api.hpp"

#include <list>
#include <utility>

#include "api/check/http_routes.hpp"
#include "api/envoy/envoy_service.hpp"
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
  std::list<HttpServer> plain_servers;
  std::list<HttpServer> tls_servers;
  std::optional<EnvoyService> envoy;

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
};

Api::Api(const ApiPolicy& policy, std::vector<ApiWorker> workers, const ApiProbes& probes)
    : state_(new State{.workers = std::move(workers)}) {
  for (const ApiWorker& worker : state_->workers) {
    state_->routes.push_back(std::make_unique<HttpRoutes>(worker, probes));
  }
  for (const ListenAddress& address : policy.listen) {
    state_->listen(address, &HttpRoutes::serve_api, tls_for(address, policy));
  }
  if (policy.metrics_listen) {
    state_->listen(*policy.metrics_listen, &HttpRoutes::serve_monitoring, std::nullopt);
  }
  if (policy.grpc_listen) {
    state_->envoy.emplace(open_listener(*policy.grpc_listen), state_->workers,
                          tls_for(*policy.grpc_listen, policy));
  }
}

Api::~Api() = default;

void Api::start() {
  if (state_->envoy) state_->envoy->start();
}

void Api::stop() {
  if (state_->envoy) state_->envoy->stop();
}

void Api::reload(const ApiPolicy& policy) {
  if (!policy.tls) return;
  for (HttpServer& server : state_->tls_servers) server.set_tls(*policy.tls);
  if (state_->envoy) state_->envoy->set_tls(*policy.tls);
}

}  // namespace headgate
