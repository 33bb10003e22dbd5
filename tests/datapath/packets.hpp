#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "net/address.hpp"

namespace headgate::test {

using Frame = std::vector<std::uint8_t>;

inline constexpr std::uint8_t kIcmp = 1;
inline constexpr std::uint8_t kTcp = 6;
inline constexpr std::uint8_t kUdp = 17;
inline constexpr std::uint8_t kGre = 47;
inline constexpr std::uint8_t kIcmp6 = 58;

inline constexpr std::uint8_t kHopByHop = 0;
inline constexpr std::uint8_t kRouting = 43;
inline constexpr std::uint8_t kAuthentication = 51;
inline constexpr std::uint8_t kDestinationOptions = 60;

inline constexpr std::uint8_t kSyn = 0x02;
inline constexpr std::uint8_t kAck = 0x10;

// Throws if the text is not an address.
Address ip(std::string_view text);

// The family follows the source.
struct Packet {
  Address source = Address::from_ipv4(0xc0000201);
  std::uint8_t protocol = kUdp;
  std::uint16_t port = 9;
  std::uint16_t source_port = 40'000;
  std::uint8_t tcp_flags = kSyn;
  std::uint8_t icmp_type = 8;
  std::uint8_t icmp_code = 0;
  std::uint8_t hop_limit = 64;
  bool ethernet = true;
  int vlan_tags = 0;
  int option_words = 0;                  // IPv4
  std::vector<std::uint8_t> extensions;  // IPv6
  bool as_ipv6 = false;                  // with an IPv4 source in its mapped form
  // A fragment holds the transport header whatever its offset, so a later one looks like a first.
  bool fragment = false;
  std::uint16_t fragment_offset = 0;  // in eights of bytes
  // Where the IP packet ends, if inside the transport header. The rest stays, as padding.
  int transport_bytes = -1;
  std::size_t frame_bytes = 0;  // at least
};

Frame build(const Packet& packet);

inline Packet udp_from(std::string_view source, std::uint16_t port = 9) {
  return {.source = ip(source), .port = port};
}
inline Packet syn_from(std::string_view source, std::uint16_t port = 443) {
  return {.source = ip(source), .protocol = kTcp, .port = port};
}

}  // namespace headgate::test
