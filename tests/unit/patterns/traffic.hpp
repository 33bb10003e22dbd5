#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "edge/patterns/packet_sample.hpp"

// Made-up users of several services, and made-up floods on them.
namespace headgate::test {

using Random = std::mt19937_64;
using Bytes = std::vector<std::uint8_t>;

// From `least` to `most`.
std::uint32_t between(Random& random, std::uint32_t least, std::uint32_t most);

struct IpPacket {
  Address source;
  std::uint32_t ttl = 64;
  std::uint32_t tos = 0;
  std::uint32_t id = 0;  // or the flow label
  std::uint32_t option_words = 0;
  bool is_tcp = false;
  std::uint32_t source_port = 0;
  std::uint32_t checksum = 0;
  std::uint32_t sequence = 0;
  std::uint32_t window = 0;
  Bytes payload;  // of TCP, the options

  [[nodiscard]] Bytes bytes() const;
  // As the program and the loader would make it.
  [[nodiscard]] PacketSample sample(SharedOutcome outcome = SharedOutcome::kCalm,
                                    float weight = 1) const;
};

enum class Service : std::uint8_t { kGame, kQuic, kDns, kSyn };

// A user keeps an address, a port, a distance and an operating system. Some send far more than
// others.
class Users {
 public:
  Users(Service service, double ipv6_share, std::size_t count, Random& random);

  IpPacket next();
  // From a user who has never been here.
  IpPacket stranger();

 private:
  IpPacket new_user();
  IpPacket packet_of(IpPacket user);

  Service service_;
  double ipv6_share_;
  Random& random_;
  std::vector<IpPacket> users_;
};

// A flood is strangers' packets, with this done to each. `choice` is the same throughout a flood.
struct FloodShape {
  std::string name;
  std::function<void(IpPacket& packet, std::uint32_t choice, Random& random)> apply;
};

std::vector<FloodShape> flood_shapes();

}  // namespace headgate::test
