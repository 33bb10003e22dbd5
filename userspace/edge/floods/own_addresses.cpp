#include "edge/floods/own_addresses.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <memory>

#include "edge/compile/address_halves.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/floods.h"

namespace headgate {
namespace {

std::set<Address> list_own_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("list this host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::set<Address> addresses;
  for (const ifaddrs* each = first; each != nullptr && addresses.size() < HG_MAX_OWN_ADDRESSES;
       each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET) {
      const in_addr address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
      addresses.insert(Address::from_ipv4(ntohl(address.s_addr)));
    } else if (family == AF_INET6) {
      const in6_addr address = reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr;
      addresses.insert(Address::from_bytes(std::to_array(address.s6_addr)));
    }
  }
  return addresses;
}

}  // namespace

OwnAddresses::OwnAddresses()
    : map_(create_map("hg_own_addrs")),
      changes_(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE)) {
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (!changes_ ||
      ::bind(changes_.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof(groups)) != 0)
    throw_errno("watch this host's addresses");
  follow_changes();
}

void OwnAddresses::follow_changes() {
  // ENOBUFS stands for messages that were lost.
  while (::recv(changes_.get(), nullptr, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
    is_outdated_ = true;
  if (is_outdated_) read_all();
  is_outdated_ = false;
}

void OwnAddresses::read_all() {
  const std::set<Address> addresses = list_own_addresses();
  const auto key_of = [](Address address) {
    return hg_address{high_half(address), low_half(address)};
  };
  std::erase_if(stored_, [&](Address address) {
    const hg_address key = key_of(address);
    return !addresses.contains(address) && bpf_map_delete_elem(fd(), &key) == 0;
  });
  for (const Address address : addresses) {
    const hg_address key = key_of(address);
    const std::uint8_t unused = 0;
    if (!stored_.contains(address) && bpf_map_update_elem(fd(), &key, &unused, BPF_ANY) != 0)
      throw_errno("defend " + to_string(address) + " against floods");
    stored_.insert(address);
  }
}

}  // namespace headgate
