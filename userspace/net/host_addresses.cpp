#include "net/host_addresses.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>

#include "base/file_descriptor.hpp"

namespace headgate {
namespace {

std::optional<Address> address_of(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET)
    return Address::from_ipv4(
        ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr));
  if (address->sa_family != AF_INET6) return std::nullopt;
  return Address::from_bytes(std::bit_cast<std::array<std::uint8_t, 16>>(
      reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr));
}

}  // namespace

bool is_loopback(Address address) {
  return address.is_ipv4() ? address.ipv4() >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                           : address.bits == 1;
}

std::vector<Address> own_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("list this host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Address> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (const auto address = address_of(entry->ifa_addr)) addresses.push_back(*address);
  }
  return addresses;
}

std::optional<Address> peer_address(int socket) {
  sockaddr_storage storage{};
  auto* peer = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  return getpeername(socket, peer, &size) == 0 ? address_of(peer) : std::nullopt;
}

bool covers_this_host(const Prefix& prefix) {
  return is_loopback(prefix.base) ||
         std::ranges::any_of(own_addresses(), [&](Address own) { return prefix.contains(own); });
}

}  // namespace headgate
