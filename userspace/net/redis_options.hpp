#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Where Redis is and how to log in: what the configuration and the client share.
namespace headgate {

struct HostPort {
  std::string host;
  std::uint16_t port = 0;
  bool operator==(const HostPort&) const = default;
};

struct RedisPolicy {
  enum class Topology : std::uint8_t { kSingle, kSentinel, kCluster };
  Topology topology = Topology::kSingle;
  std::vector<HostPort> hosts;  // the server, the sentinels, or the cluster's seeds
  std::string primary_name;     // Sentinel only
  int database = 0;
  std::string user;
  std::string password;
  bool tls = false;
  std::string ca_pem;  // empty: the system's authorities
  bool operator==(const RedisPolicy&) const = default;
};

}  // namespace headgate
