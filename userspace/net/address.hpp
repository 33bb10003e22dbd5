#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headgate {

using Uint128 = unsigned __int128;

// An address of either family, as a number. IPv4 lives at ::ffff:0:0/96, so an IPv4 address and
// its mapped spelling are one value.
struct Address {
  Uint128 bits = 0;

  static constexpr Address from_ipv4(std::uint32_t host_order) {
    return {Uint128{0xffff} << 32 | host_order};
  }
  static Address from_bytes(const std::array<std::uint8_t, 16>& network_order);

  [[nodiscard]] constexpr bool is_ipv4() const { return bits >> 32 == 0xffff; }
  [[nodiscard]] constexpr std::uint32_t ipv4() const { return static_cast<std::uint32_t>(bits); }
  [[nodiscard]] std::array<std::uint8_t, 16> bytes() const;
  auto operator<=>(const Address&) const = default;
};

// Both ends included.
struct Range {
  Address first;
  Address last;
  auto operator<=>(const Range&) const = default;
};

inline constexpr Range kAllIpv4{Address::from_ipv4(0), Address::from_ipv4(0xffffffff)};

// Calls `visit` with the one or two ranges that `range` stands for. A range of IPv6 addresses never
// covers IPv4, though its numbers may enclose it: "::/8", which is on every list of IPv6 bogons,
// must not deny all of IPv4.
template <typename Visitor>
void for_each_part(const Range& range, const Visitor& visit) {
  const bool is_ipv4 = range.first.is_ipv4() && range.last.is_ipv4();
  if (is_ipv4 || range.last < kAllIpv4.first || range.first > kAllIpv4.last) return visit(range);
  if (range.first < kAllIpv4.first) visit(Range{range.first, {kAllIpv4.first.bits - 1}});
  if (range.last > kAllIpv4.last) visit(Range{{kAllIpv4.last.bits + 1}, range.last});
}

struct Prefix {
  Address base;      // no bits set beyond length
  int length = 128;  // of all 128 bits: an IPv4 /24 has 120

  static Prefix containing(Address address, int length);

  [[nodiscard]] Range range() const;
  // An IPv6 prefix contains no IPv4 address, not even "::/0".
  [[nodiscard]] bool contains(Address address) const;
  auto operator<=>(const Prefix&) const = default;
};

// A NAT64 translator presents an IPv4 client at 64:ff9b::/96 (RFC 6052). These give what stands for
// such clients its IPv4 form, and leave all else as it is. That includes the whole /96, which lists
// of reserved IPv6 space hold without meaning all of IPv4.
Address unmap_nat64(Address address);
Range unmap_nat64(const Range& range);
Prefix unmap_nat64(const Prefix& prefix);
// The reverse: how a translator spells an IPv4 prefix. Any other prefix stays as it is.
Prefix nat64_form(const Prefix& prefix);

// The address alone: no spaces, brackets, port or zone.
std::optional<Address> parse_address(std::string_view text);
// An address or a CIDR. Bits beyond the length are cleared.
std::optional<Prefix> parse_prefix(std::string_view text);

std::string to_string(Address address);
// A single address has no "/length".
std::string to_string(const Prefix& prefix);

// What counts as one client: an IPv4 address, also behind NAT64, or the IPv6 prefix of this length.
Prefix client_prefix(Address address, int ipv6_prefix);

}  // namespace headgate
