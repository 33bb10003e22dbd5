#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api/api.hpp"
#include "net/acceptor.hpp"
#include "transport/grpc/rate_limit_server.hpp"

namespace headgate {

// Takes Envoy's calls from a listener to the workers' limiters. Its life follows Api's.
class EnvoyService {
 public:
  EnvoyService(FileDescriptor listener, std::vector<ApiWorker> workers,
               std::optional<TlsIdentity> tls);

  void start();
  void stop();
  // gRPC cannot change a certificate, so a new server takes over. Envoy reconnects unaided.
  void set_tls(const TlsIdentity& identity);

 private:
  void replace_server(std::unique_ptr<RateLimitServer> successor);
  [[nodiscard]] std::unique_ptr<RateLimitServer> make_server() const;

  FileDescriptor listener_;
  std::vector<ApiWorker> workers_;
  std::optional<TlsIdentity> tls_;
  std::mutex server_mutex_;
  std::unique_ptr<RateLimitServer> server_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace headgate
