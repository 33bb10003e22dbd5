#include "edge/attach/native_remedy.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace headgate {

std::string native_remedy(std::string_view interface, std::string_view driver,
                          std::string_view refusal) {
  // These two give their reason in the kernel's log alone, so all their conditions are listed.
  if (driver == "gve") {
    return fmt::format(
        "gve needs equal numbers of queues, at most half of the maximum (ethtool -L {0} rx N tx "
        "N), "
        "LRO off (ethtool -K {0} lro off), an MTU of at most 2032 (ip link set {0} mtu 2032) and a "
        "queue format that the kernel has XDP for; dmesg says which is lacking",
        interface);
  }
  if (driver.starts_with("mlx5")) {
    return fmt::format(
        "mlx5 needs LRO and hardware GRO off (ethtool -K {0} lro off rx-gro-hw off) and, before "
        "Linux 6.4, an MTU of at most 3498 (ip link set {0} mtu 3498); dmesg says which is lacking",
        interface);
  }
  const std::string text = lowercase(refusal);
  const auto mentions = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  if (mentions("mtu")) return fmt::format("lower the MTU: ip link set {} mtu 3498", interface);
  if (mentions("queue") || mentions("channel"))
    return fmt::format("use at most half of the channels: ethtool -L {} combined N", interface);
  if (mentions("offload") || mentions("lro") || mentions("gro") || mentions("csum")) {
    return fmt::format(
        "turn off the offloads: ethtool -K {} lro off rx-gro-hw off, or on the hypervisor for "
        "virtio",
        interface);
  }
  if (mentions("does not support xdp")) return "use a driver that has native XDP";
  return "see dmesg for the driver's reason, or use a driver that has native XDP";
}

}  // namespace headgate
