#include "net/next_hops.hpp"

#include <arpa/inet.h>

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <set>
#include <string>

namespace headgate {

std::vector<Address> next_hops() {
  std::set<Address> gateways;
  std::ifstream ipv4_routes("/proc/thread-self/net/route");
  for (std::string line; std::getline(ipv4_routes, line);) {
    std::uint32_t hop = 0;
    if (std::sscanf(line.c_str(), "%*s %*s %8" SCNx32, &hop) == 1 && hop != 0)
      gateways.insert(Address::from_ipv4(ntohl(hop)));
  }
  std::ifstream ipv6_routes("/proc/thread-self/net/ipv6_route");
  for (std::string line; std::getline(ipv6_routes, line);) {
    std::uint64_t high = 0;
    std::uint64_t low = 0;
    if (std::sscanf(line.c_str(), "%*s %*s %*s %*s %16" SCNx64 "%16" SCNx64, &high, &low) == 2 &&
        (high | low) != 0)
      gateways.insert(Address{Uint128{high} << 64 | low});
  }
  return {gateways.begin(), gateways.end()};
}

}  // namespace headgate
