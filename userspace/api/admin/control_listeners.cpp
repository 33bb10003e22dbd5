#include "api/admin/control_listeners.hpp"

#include <unistd.h>

#include <utility>

#include "api/admin/admin_access.hpp"
#include "net/host_addresses.hpp"

namespace headgate {
namespace {

// Room for a few million keys in one import.
constexpr std::size_t kMaxControlBodyBytes = std::size_t{512} << 20;
constexpr const char* kRestorePath = "/v1/restore";

// A backup is made in memory, so this host can have made none that is larger.
std::size_t physical_memory_bytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace

ControlListeners::ControlListeners(Control& control, FileDescriptor control_socket,
                                   const AdminPolicy& admin) {
  const auto serve_locally = [this, &control](HttpExchange& exchange) {
    serve_control(control, local_thread_.loop(), exchange,
                  [&] { return Operator{.name = local_user_of(exchange.socket())}; });
  };
  plain_servers_.emplace_back(std::move(control_socket),
                              std::vector<HttpWorker>{{&local_thread_.loop(), serve_locally}},
                              HttpOptions{.max_body_bytes = kMaxControlBodyBytes,
                                          .bulk_path = kRestorePath,
                                          .max_bulk_body_bytes = physical_memory_bytes(),
                                          .check_head = check_control_head});

  const auto token_name = [&control](const HttpRequest& head) {
    return authorize_admin(head, control.policy.get()->admin).name;
  };
  const auto check_remote_head = [token_name](const HttpRequest& head) {
    token_name(head);
    check_control_head(head);
  };
  // Asked again after the body, so a token that was withdrawn meanwhile changes nothing.
  const auto serve_remotely = [this, &control, token_name](HttpExchange& exchange) {
    serve_control(control, remote_thread_.loop(), exchange, [&] {
      Operator who{"token:" + token_name(exchange.request), peer_address(exchange.socket())};
      if (who.address) who.name += " from=" + to_string(*who.address);
      return who;
    });
  };
  for (const ListenAddress& address : admin.listen) {
    const auto tls = address.unix_path.empty() ? admin.tls : std::nullopt;
    (tls ? tls_servers_ : plain_servers_)
        .emplace_back(open_listener(address),
                      std::vector<HttpWorker>{{&remote_thread_.loop(), serve_remotely}},
                      HttpOptions{.max_body_bytes = kMaxControlBodyBytes,
                                  .bulk_path = kRestorePath,
                                  .max_bulk_body_bytes = physical_memory_bytes(),
                                  .tls = tls,
                                  .max_connections = 1000,
                                  .check_head = check_remote_head});
  }
}

void ControlListeners::start() {
  local_thread_.start();
  if (plain_servers_.size() + tls_servers_.size() > 1) remote_thread_.start();
}

void ControlListeners::stop() {
  local_thread_.stop();
  remote_thread_.stop();
}

void ControlListeners::reload(const AdminPolicy& admin) {
  if (!admin.tls) return;
  for (HttpServer& server : tls_servers_) server.set_tls(*admin.tls);
}

}  // namespace headgate
