#include "edge/patterns/header_fields.hpp"

#include <netinet/in.h>

#include <initializer_list>
#include <vector>

namespace headgate {
namespace {

Uint128 big_endian_at(const hg_headers& headers, int place, int bytes) {
  Uint128 value = 0;
  for (int i = 0; i < bytes; ++i) value = value << 8 | headers.bytes[place + i];
  return value;
}

void add_fields_of(int version, std::vector<HeaderField>& fields) {
  using enum FieldKind;
  const auto add = [&](std::optional<std::uint8_t> protocol,
                       std::initializer_list<HeaderField> more) {
    for (HeaderField field : more) {
      field.version = version;
      field.protocol = protocol;
      fields.push_back(field);
    }
  };
  const auto add_bytes = [&](std::uint8_t protocol, std::string_view name, int first, int count) {
    for (int i = 0; i < count; ++i) add(protocol, {{name, kPayload, first + i, 1}});
  };
  const bool ipv4 = version == 4;
  const int address_bytes = ipv4 ? 4 : 16;

  add({}, {{"version", kVersion, 0, 1, 0xf0},
           {"protocol", kProtocol, protocol_offset(version), 1, 0, "", true},
           {"ttl", kTtl, ipv4 ? 8 : 7, 1},
           {"length", kLength, ipv4 ? 2 : 4, 2},
           {"source", kAddress, ipv4 ? 12 : 8, address_bytes, 0, "src net"},
           {"asn", kAsn},
           {"country", kCountry},
           {"destination", kAddress, ipv4 ? 16 : 24, address_bytes, 0, "dst net", true}});
  if (ipv4) {
    add({}, {{"header words", kNumber, 0, 1, 0x0f},
             {"tos", kBits, 1, 1},
             {"id", kNumber, 4, 2},
             {"fragment bits", kBits, 6, 2}});
  } else {
    add({}, {{"traffic class", kBits, 0, 2, 0x0ff0}, {"flow label", kBits, 0, 4, 0xfffff}});
  }
  for (const std::uint8_t protocol : {std::uint8_t{IPPROTO_UDP}, std::uint8_t{IPPROTO_TCP}}) {
    add(protocol, {{"source port", kNumber, 0, 2, 0, "src port"},
                   {"port", kNumber, 2, 2, 0, "dst port", true}});
  }
  add(IPPROTO_UDP, {{"udp checksum", kBits, 6, 2}});
  add_bytes(IPPROTO_UDP, "payload", 8, 24);
  add(IPPROTO_TCP, {{"sequence number", kNumber, 4, 4},
                    {"acknowledgement number", kNumber, 8, 4},
                    {"tcp header words", kNumber, 12, 1, 0xf0},
                    {"tcp flags", kBits, 13, 1},
                    {"window", kNumber, 14, 2},
                    {"tcp checksum", kBits, 16, 2},
                    {"urgent pointer", kNumber, 18, 2}});
  add_bytes(IPPROTO_TCP, "options or payload", 20, 20);
  const std::uint8_t icmp = ipv4 ? std::uint8_t{IPPROTO_ICMP} : std::uint8_t{IPPROTO_ICMPV6};
  add(icmp, {{"icmp type", kNumber, 0, 1},
             {"icmp code", kNumber, 1, 1},
             {"icmp id", kNumber, 4, 2},
             {"icmp sequence number", kNumber, 6, 2}});
  add_bytes(icmp, "payload", 8, 24);
}

}  // namespace

int HeaderField::place() const {
  if (!protocol) return offset;
  return offset + (version == 4 ? HG_IPV4_HEADER_BYTES : HG_IPV6_HEADER_BYTES);
}

std::optional<Uint128> HeaderField::value_in(const PacketSample& sample) const {
  const hg_headers& headers = sample.headers;
  if (headers.bytes[0] >> 4 != version) return {};
  if (protocol && (headers.bytes[protocol_offset(version)] != *protocol ||
                   headers.measures[HG_TRANSPORT_BYTES] < static_cast<__u32>(offset + bytes)))
    return {};
  switch (kind) {
    case FieldKind::kLength:
      return headers.measures[HG_LENGTH];
    case FieldKind::kAsn:
      if (sample.origin.asn == 0) return {};
      return sample.origin.asn;
    case FieldKind::kCountry:
      if (sample.origin.country == Country{}) return {};
      return sample.origin.country[0] << 8 | sample.origin.country[1];
    default:
      return big_endian_at(headers, place(), bytes) & (mask == 0 ? ~Uint128{0} : mask);
  }
}

std::span<const HeaderField> header_fields() {
  static const std::vector<HeaderField> fields = [] {
    std::vector<HeaderField> all;
    for (const int version : {4, 6}) add_fields_of(version, all);
    return all;
  }();
  return fields;
}

Address address_of(const HeaderField& field, Uint128 value) {
  return field.version == 4 ? Address::from_ipv4(static_cast<std::uint32_t>(value))
                            : Address{value};
}

Address source_of(const PacketSample& sample) {
  if (sample.headers.bytes[0] >> 4 == 6)
    return unmap_nat64(Address{big_endian_at(sample.headers, 8, 16)});
  return Address::from_ipv4(static_cast<std::uint32_t>(big_endian_at(sample.headers, 12, 4)));
}

}  // namespace headgate
