#include "daemon/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace headgate {
namespace {

// The loader does not trust the server to say how much memory it should take.
constexpr std::uint64_t kMaxMessageBytes = 1 << 30;

}  // namespace

void Channel::while_blocked(std::function<void()> look) {
  constexpr timeval kInterval{.tv_usec = 200'000};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    if (::setsockopt(fd(), SOL_SOCKET, option, &kInterval, sizeof kInterval) != 0)
      throw_errno("set a socket's timeout");
  }
  look_ = std::move(look);
}

bool Channel::should_try_again() {
  if (errno != EAGAIN) return errno == EINTR;
  look_();
  return true;
}

void Channel::send_all(const void* data, std::size_t size_bytes) {
  for (const auto* next = static_cast<const char*>(data); size_bytes > 0;) {
    const ssize_t sent = ::send(fd(), next, size_bytes, MSG_NOSIGNAL);
    if (sent < 0 && should_try_again()) continue;
    if (sent < 0) throw_errno("reach the daemon's other process");
    next += sent;
    size_bytes -= sent;
  }
}

bool Channel::receive_all(void* data, std::size_t size_bytes) {
  for (auto* next = static_cast<char*>(data); size_bytes > 0;) {
    const ssize_t received = ::recv(fd(), next, size_bytes, 0);
    if (received < 0 && should_try_again()) continue;
    if (received <= 0) return false;
    next += received;
    size_bytes -= received;
  }
  return true;
}

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0)
    throw_errno("make a socket pair");
  return {Channel(fds[0]), Channel(fds[1])};
}

void Channel::send(const json::value& message) {
  const std::string text = json::serialize(message);
  const std::uint64_t size_bytes = text.size();
  send_all(&size_bytes, sizeof size_bytes);
  send_all(text.data(), text.size());
}

std::optional<json::value> Channel::receive() {
  std::uint64_t size_bytes = 0;
  if (!receive_all(&size_bytes, sizeof size_bytes)) return std::nullopt;
  if (size_bytes > kMaxMessageBytes) throw std::runtime_error("an internal message is too large");
  std::string text(size_bytes, '\0');
  if (!receive_all(text.data(), text.size())) return std::nullopt;
  json::parse_options options;
  options.allow_invalid_utf8 = true;  // files travel as they are
  return json::parse(text, {}, options);
}

}  // namespace headgate
