#include "config/listen_address.hpp"

#include <fmt/format.h>
#include <sys/un.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "net/host_addresses.hpp"

namespace headgate::config {
namespace {

ListenAddress parse_listen_address(const Value& value, const Context& context) {
  const std::string_view text = value.text();
  if (const auto written = after_prefix(text, "unix:")) {
    const std::string path = context.path(value, *written).string();
    constexpr std::size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - 1;
    if (path.size() > kMaxBytes) {
      value.fail(fmt::format("the socket's full path has {} bytes, and Linux allows {}",
                             path.size(), kMaxBytes));
    }
    return {.unix_path = path};
  }
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto address =
      equal_ignoring_case(host, "localhost") ? Address::from_ipv4(0x7f000001) : parse_address(host);
  const auto port = parse_port(text.substr(colon + 1));
  if (!address || !port || (!bracketed && host.find(':') != std::string_view::npos)) {
    value.fail(
        fmt::format("{} is not an address to listen on", value.quoted()),
        R"(write an IP address and a port, as in 127.0.0.1:7429 or "[::1]:7429", or unix:PATH)");
  }
  return {.address = *address, .port = *port};
}

}  // namespace

ListenAddress read_listen_address(const Value& value, const Context& context,
                                  std::vector<ListenAddress>& taken) {
  ListenAddress listener = parse_listen_address(value, context);
  const bool kernel_picks_port = listener.unix_path.empty() && listener.port == 0;
  if (!kernel_picks_port && std::ranges::count(taken, listener) != 0)
    value.fail(fmt::format("two listeners use {}", value.quoted()), "give each its own port");
  taken.push_back(listener);
  return listener;
}

bool stays_on_this_host(const ListenAddress& listener) {
  return !listener.unix_path.empty() || is_loopback(listener.address);
}

}  // namespace headgate::config
