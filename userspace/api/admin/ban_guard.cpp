#include "api/admin/ban_guard.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <tuple>
#include <utility>
#include <vector>

#include "net/host_addresses.hpp"
#include "net/next_hops.hpp"

namespace headgate {
namespace {

// Twice what the largest holder has, and what a whole regional registry is given at a time.
constexpr int kVastIpv4PrefixLength = 7;
constexpr int kVastIpv6PrefixLength = 12;

struct VitalAddress {
  Address address;
  std::string_view role;
};

// Behind systemd-resolved's stub, the servers are in its own file.
void add_dns_servers(std::vector<VitalAddress>& vital) {
  for (const char* path : {"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::string keyword;
      std::string server;
      std::istringstream(line) >> keyword >> server;
      const auto address = parse_address(server.substr(0, server.find('%')));
      if (keyword == "nameserver" && address) vital.push_back({*address, "its DNS server"});
    }
  }
}

// Loopback is left out, since no ban drops its packets.
std::vector<VitalAddress> vital_addresses() {
  std::vector<VitalAddress> vital;
  for (const Address gateway : next_hops()) vital.push_back({gateway, "its gateway"});
  for (const Address own : own_addresses()) vital.push_back({own, "its own address"});
  add_dns_servers(vital);
  std::erase_if(vital, [](const VitalAddress& each) { return is_loopback(each.address); });
  return vital;
}

double addresses_in_both(const Range& left, const Range& right) {
  const Address first = std::max(left.first, right.first);
  const Address last = std::min(left.last, right.last);
  return first > last ? 0 : static_cast<double>(last.bits - first.bits) + 1;
}

// The targets count together, since many small ones do what one large one does.
std::optional<std::string> why_ban_is_vast(std::span<const Prefix> targets) {
  std::vector<Range> ranges;
  ranges.reserve(targets.size());
  for (const Prefix& target : targets) ranges.push_back(target.range());
  const AddressSet covered(std::move(ranges));
  const Range global_ipv6 = parse_prefix("2000::/3")->range();
  for (const auto& [family, whole, vast_bits] :
       {std::tuple("IPv4", kAllIpv4, 32 - kVastIpv4PrefixLength),
        std::tuple("IPv6", global_ipv6, 128 - kVastIpv6PrefixLength)}) {
    double addresses = 0;
    for (const Range& range : covered.ranges()) addresses += addresses_in_both(range, whole);
    if (addresses < std::ldexp(1, vast_bits)) continue;
    return fmt::format("this ban covers a large part of the internet: {:.3g}% of {}",
                       100 * addresses / addresses_in_both(whole, whole), family);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_ban_is_dangerous(std::span<const Prefix> targets,
                                                const AddressSet& store_addresses,
                                                bool drops_packets,
                                                std::optional<Address> requester) {
  if (auto vast = why_ban_is_vast(targets)) return vast;
  std::vector<VitalAddress> vital;
  if (drops_packets) vital = vital_addresses();
  if (drops_packets && requester && !is_loopback(*requester))
    vital.push_back({*requester, "the address that this request comes from"});
  for (const Range& range : store_addresses.ranges()) {
    for (Address address = range.first; address <= range.last; ++address.bits)
      vital.insert(vital.begin(), {address, "the fleet's Redis or Memcached"});
  }
  for (const auto& [address, role] : vital) {
    const auto target =
        std::ranges::find_if(targets, [at = address](const Prefix& it) { return it.contains(at); });
    if (target != targets.end()) {
      return fmt::format("banning {} could cut this host off, since it covers {}, {}",
                         to_string(*target), role, to_string(address));
    }
  }
  return std::nullopt;
}

}  // namespace headgate
