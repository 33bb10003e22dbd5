#include "net/address.hpp"

#include <arpa/inet.h>
#include <endian.h>

#include <bit>
#include <charconv>

#include "base/number.hpp"

namespace headgate {
namespace {

constexpr int kMappedPrefixLength = 96;
constexpr Uint128 kNat64Base = Uint128{0x0064ff9b} << 96;

constexpr Uint128 host_mask(int length) { return length >= 128 ? 0 : ~Uint128{0} >> length; }

// The formatters stand in for inet_ntop, which calls sprintf for every group: addresses are
// formatted for each request.
char* format_ipv4(char* out, std::uint32_t address) {
  for (int shift = 24; shift >= 0; shift -= 8) {
    out = std::to_chars(out, out + 3, address >> shift & 0xff).ptr;
    if (shift != 0) *out++ = '.';
  }
  return out;
}

// RFC 5952: the first longest run of two or more zero groups becomes "::".
char* format_ipv6(char* out, Uint128 bits) {
  const auto group = [bits](int index) {
    return static_cast<std::uint16_t>(bits >> (112 - 16 * index));
  };
  int gap_begin = 8;
  int gap_length = 1;
  for (int index = 0, run = 0; index < 8; ++index) {
    run = group(index) == 0 ? run + 1 : 0;
    if (run > gap_length) {
      gap_begin = index + 1 - run;
      gap_length = run;
    }
  }
  for (int index = 0; index < 8; ++index) {
    if (index == gap_begin) {
      if (index == 0) *out++ = ':';
      *out++ = ':';
      index += gap_length - 1;
      continue;
    }
    out = std::to_chars(out, out + 4, group(index), 16).ptr;
    if (index != 7) *out++ = ':';
  }
  return out;
}

}  // namespace

Address Address::from_bytes(const std::array<std::uint8_t, 16>& network_order) {
  const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(network_order);
  return {Uint128{be64toh(halves[0])} << 64 | be64toh(halves[1])};
}

std::array<std::uint8_t, 16> Address::bytes() const {
  const std::array<std::uint64_t, 2> halves{htobe64(static_cast<std::uint64_t>(bits >> 64)),
                                            htobe64(static_cast<std::uint64_t>(bits))};
  return std::bit_cast<std::array<std::uint8_t, 16>>(halves);
}

Prefix Prefix::containing(Address address, int length) {
  return {{address.bits & ~host_mask(length)}, length};
}

Range Prefix::range() const { return {base, {base.bits | host_mask(length)}}; }

bool Prefix::contains(Address address) const {
  return (address.bits & ~host_mask(length)) == base.bits && address.is_ipv4() == base.is_ipv4();
}

Address unmap_nat64(Address address) {
  return address.bits >> 32 == kNat64Base >> 32 ? Address::from_ipv4(address.ipv4()) : address;
}

Range unmap_nat64(const Range& range) {
  const Range ipv4{unmap_nat64(range.first), unmap_nat64(range.last)};
  return ipv4.first != range.first && ipv4.last != range.last && ipv4 != kAllIpv4 ? ipv4 : range;
}

Prefix unmap_nat64(const Prefix& prefix) {
  if (prefix.length <= kMappedPrefixLength) return prefix;
  return {unmap_nat64(prefix.base), prefix.length};
}

Prefix nat64_form(const Prefix& prefix) {
  if (!prefix.base.is_ipv4()) return prefix;
  return {{kNat64Base | prefix.base.ipv4()}, prefix.length};
}

std::optional<Address> parse_address(std::string_view text) {
  std::array<char, INET6_ADDRSTRLEN> terminated{};
  if (text.size() >= terminated.size() || text.find('\0') != std::string_view::npos) return {};
  text.copy(terminated.data(), text.size());
  if (text.find(':') == std::string_view::npos) {
    in_addr ipv4{};
    if (inet_pton(AF_INET, terminated.data(), &ipv4) != 1) return {};
    return Address::from_ipv4(ntohl(ipv4.s_addr));
  }
  std::array<std::uint8_t, 16> ipv6{};
  if (inet_pton(AF_INET6, terminated.data(), ipv6.data()) != 1) return {};
  return Address::from_bytes(ipv6);
}

std::optional<Prefix> parse_prefix(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string_view address_text = text.substr(0, slash);
  const auto address = parse_address(address_text);
  if (!address) return {};
  if (slash == std::string_view::npos) return Prefix{*address};

  const auto written = parse_number<std::uint8_t>(text.substr(slash + 1));
  const bool is_dotted = address_text.find(':') == std::string_view::npos;
  const int length = written.value_or(0) + (is_dotted ? kMappedPrefixLength : 0);
  if (!written || length > 128) return {};
  return Prefix::containing(*address, length);
}

std::string to_string(Address address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  char* const end = address.is_ipv4() ? format_ipv4(text.data(), address.ipv4())
                                      : format_ipv6(text.data(), address.bits);
  return {text.data(), end};
}

std::string to_string(const Prefix& prefix) {
  std::string text = to_string(prefix.base);
  if (prefix.length == 128) return text;
  text += '/';
  text += std::to_string(prefix.length - (prefix.base.is_ipv4() ? kMappedPrefixLength : 0));
  return text;
}

Prefix client_prefix(Address address, int ipv6_prefix) {
  const Address client = unmap_nat64(address);
  return Prefix::containing(client, client.is_ipv4() ? 128 : ipv6_prefix);
}

}  // namespace headgate
