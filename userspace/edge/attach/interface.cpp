#include "edge/attach/interface.hpp"

#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "edge/maps/pin_folder.hpp"

namespace headgate {
namespace {

FileDescriptor local_socket() {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno("open a socket");
  return socket;
}

// A name in the abstract socket namespace, which has the same reach as the interface's index and
// is freed however its holder ends.
class ClaimName {
 public:
  explicit ClaimName(int index) {
    const std::string name = "headgate/interface/" + std::to_string(index);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                   name.copy(address_.sun_path + 1, name.size()));
  }

  bool take(int socket) const {
    return ::bind(socket, address(), size_) == 0 && ::listen(socket, SOMAXCONN) == 0;
  }

  // Any user can take such a name, and must not be able to keep the filter off by it.
  [[nodiscard]] bool held_by_a_daemon() const {
    const FileDescriptor probe = local_socket();
    ucred peer{};
    socklen_t size = sizeof(peer);
    return ::connect(probe.get(), address(), size_) == 0 &&
           ::getsockopt(probe.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == ::geteuid());
  }

 private:
  [[nodiscard]] const sockaddr* address() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

struct BlindDevice {
  std::string_view driver;
  std::string_view why;
};

constexpr auto kBlindDevices = std::to_array<BlindDevice>({
    {"bridge", "a bridge, and XDP on it would not see the traffic that it forwards"},
    {"openvswitch", "part of Open vSwitch, and XDP on it would not see the switched traffic"},
    {"vrf", "a VRF, and XDP on it would not see the traffic of its interfaces"},
    {"dummy", "a dummy interface, on which no packet arrives"},
    {"ifb", "an ifb device, and XDP does not see what tc redirects to it"},
});

std::vector<std::string> ports_of(const Interface& master) {
  const std::filesystem::path all = "/sys/class/net";
  std::vector<std::string> ports;
  for (const Interface& port : list_interfaces()) {
    std::error_code has_no_master;
    if (read_symlink(all / port.name / "master", has_no_master).filename() == master.name)
      ports.push_back(printable(port.name));
  }
  return ports;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  const std::unique_ptr<struct if_nameindex, void (*)(struct if_nameindex*)> all(
      ::if_nameindex(), ::if_freenameindex);
  if (!all) throw_errno("list the network interfaces");
  std::vector<Interface> interfaces;
  for (const auto* entry = all.get(); entry->if_index != 0; ++entry)
    interfaces.push_back({entry->if_name, static_cast<int>(entry->if_index)});
  return interfaces;
}

std::optional<Interface> find_interface(const std::string& name) {
  const unsigned index = ::if_nametoindex(name.c_str());
  if (index != 0) return Interface{name, static_cast<int>(index)};
  if (errno != ENODEV) throw_errno("look up the interface " + quote(name));
  return std::nullopt;
}

InputError unknown_interface(const std::string& name) {
  std::vector<std::string> names;
  for (const Interface& interface : list_interfaces()) names.push_back(printable(interface.name));
  return InputError("there is no network interface " + quote(name),
                    fmt::format("this host has {}", fmt::join(names, ", ")));
}

std::string driver_of(const Interface& interface) {
  ethtool_drvinfo info{.cmd = ETHTOOL_GDRVINFO};
  ifreq request{};
  interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&info);
  return ::ioctl(local_socket().get(), SIOCETHTOOL, &request) == 0 ? info.driver : "";
}

void require_traffic_meets_xdp(const Interface& interface) {
  const std::string driver = driver_of(interface);
  const auto* device = std::ranges::find(kBlindDevices, driver, &BlindDevice::driver);
  if (device == kBlindDevices.end()) return;
  const std::vector<std::string> ports = ports_of(interface);
  throw InputError(fmt::format("{} is {}", interface.name, device->why),
                   ports.empty() ? "name the interfaces on which the packets reach this host"
                                 : fmt::format("name those of its ports that face the clients: {}",
                                               fmt::join(ports, ", ")));
}

bool carries_bare_ip(const Interface& interface) {
  ifreq request{};
  interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
  if (::ioctl(local_socket().get(), SIOCGIFHWADDR, &request) != 0)
    throw_errno("read the link type of " + interface.name);
  switch (request.ifr_hwaddr.sa_family) {
    case ARPHRD_ETHER:
    case ARPHRD_LOOPBACK:
      return false;
    case ARPHRD_NONE:  // tun and WireGuard
    case ARPHRD_RAWIP:
      return true;
    default:
      throw InputError("headgate cannot read the frames of " + interface.name + " (link type " +
                           std::to_string(request.ifr_hwaddr.sa_family) + ")",
                       "name an Ethernet, tun or WireGuard interface, such as the one beneath it");
  }
}

FileDescriptor claim_interface(const Interface& interface) {
  const ClaimName name(interface.index);
  FileDescriptor claim = local_socket();
  // The holder may let go between the first two steps.
  const auto settled = [&] {
    if (name.take(claim.get())) return true;
    if (name.held_by_a_daemon()) return false;
    name.take(claim.get());
    return true;
  };
  if (!lock_patiently(settled)) {
    throw std::runtime_error("another headgate daemon manages " + interface.name +
                             "\nhint: stop it first; its filter stays until this one takes over");
  }
  return claim;
}

}  // namespace headgate
