#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Where Redis is and how to log in: what the configuration and the client share.
namespace headgate {

struct HostPort {
  std::string host;        // or the path of a Unix socket
  std::uint16_t port = 0;  // 0 for a Unix socket
  bool operator==(const HostPort&) const = default;

  [[nodiscard]] bool is_unix_socket() const { return port == 0 && host.starts_with('/'); }
};

// Fit for a message: "host:port", "[address]:port" or the path.
std::string name_of(const HostPort& server);

struct RedisPolicy {
  enum class Topology : std::uint8_t { kSingle, kSentinel, kCluster };
  Topology topology = Topology::kSingle;
  std::vector<HostPort> hosts;  // the server, the sentinels, or the cluster's seeds
  std::string primary_name;     // Sentinel only
  int database = 0;
  std::string user;
  std::string password;
  std::string sentinel_user;
  std::string sentinel_password;  // empty: the Sentinels get `user` and `password`
  bool tls = false;
  std::string ca_pem;           // empty: the system's authorities
  std::string certificate_pem;  // the client's chain; empty: none is presented
  std::string key_pem;
  bool operator==(const RedisPolicy&) const = default;
};

}  // namespace headgate
