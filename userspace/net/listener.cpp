#include "net/listener.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>
#include <filesystem>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

FileDescriptor stream_socket(int family) {
  FileDescriptor socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno("make a socket");
  return socket;
}

void switch_on(const FileDescriptor& socket, int level, int option) {
  const int on = 1;
  if (::setsockopt(socket.get(), level, option, &on, sizeof on) != 0) {
    throw_errno("set a socket option");
  }
}

template <typename SocketAddress>
void bind_to(const FileDescriptor& socket, const SocketAddress& where, const ListenAddress& name) {
  const std::string action = "listen on " + to_string(name);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) != 0) {
    throw_errno(action);
  }
}

bool is_abandoned_socket(const sockaddr_un& where) {
  std::error_code ignored;
  if (!std::filesystem::is_socket(where.sun_path, ignored)) return false;
  const FileDescriptor probe = stream_socket(AF_UNIX);
  return ::connect(probe.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) != 0 &&
         errno == ECONNREFUSED;
}

FileDescriptor bind_unix(const ListenAddress& address) {
  sockaddr_un where{.sun_family = AF_UNIX};
  if (address.unix_path.size() >= sizeof where.sun_path) {
    throw InputError(fmt::format("the socket path {} is too long", quote(address.unix_path)),
                     fmt::format("choose one of at most {} bytes", sizeof where.sun_path - 1));
  }
  address.unix_path.copy(where.sun_path, address.unix_path.size());
  if (is_abandoned_socket(where)) std::filesystem::remove(address.unix_path);
  FileDescriptor socket = stream_socket(AF_UNIX);
  bind_to(socket, where, address);
  // Nobody can connect before listen(), so the mode is in place in time.
  if (::chmod(where.sun_path, 0660) != 0) throw_errno("set the mode of " + address.unix_path);
  return socket;
}

FileDescriptor bind_tcp(const ListenAddress& address) {
  FileDescriptor socket = stream_socket(address.address.is_ipv4() ? AF_INET : AF_INET6);
  switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
  switch_on(socket, IPPROTO_TCP, TCP_NODELAY);  // accepted sockets inherit it
  if (address.address.is_ipv4()) {
    const sockaddr_in where{.sin_family = AF_INET,
                            .sin_port = htons(address.port),
                            .sin_addr = {htonl(address.address.ipv4())}};
    bind_to(socket, where, address);
  } else {
    // So that [::] and 0.0.0.0 can both be listed.
    switch_on(socket, IPPROTO_IPV6, IPV6_V6ONLY);
    sockaddr_in6 where{.sin6_family = AF_INET6, .sin6_port = htons(address.port)};
    std::memcpy(&where.sin6_addr, address.address.bytes().data(), sizeof where.sin6_addr);
    bind_to(socket, where, address);
  }
  return socket;
}

}  // namespace

std::string to_string(const ListenAddress& address) {
  if (!address.unix_path.empty()) return "unix:" + address.unix_path;
  const std::string host = to_string(address.address);
  if (address.address.is_ipv4()) return fmt::format("{}:{}", host, address.port);
  return fmt::format("[{}]:{}", host, address.port);
}

FileDescriptor open_listener(const ListenAddress& address) {
  FileDescriptor socket = address.unix_path.empty() ? bind_tcp(address) : bind_unix(address);
  if (::listen(socket.get(), SOMAXCONN) != 0) throw_errno("listen on " + to_string(address));
  return socket;
}

}  // namespace headgate
