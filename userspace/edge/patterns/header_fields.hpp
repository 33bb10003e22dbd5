#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "edge/patterns/packet_sample.hpp"
#include "net/address.hpp"

namespace headgate {

enum class FieldKind : std::uint8_t {
  kVersion,
  kProtocol,
  kNumber,
  kBits,  // a number that is shown in hexadecimal
  kAddress,
  kPayload,  // one byte
  kTtl,
  kLength,
  kAsn,
  kCountry,
};

// Something that a pattern can ask of a packet, in one IP version and perhaps one protocol.
struct HeaderField {
  std::string_view name;
  FieldKind kind = FieldKind::kNumber;
  int offset = 0;  // from the start of the protocol's header if there is one, else of the IP header
  int bytes = 0;
  std::uint32_t mask = 0;      // 0 for all bits
  std::string_view primitive;  // tcpdump's own word for it, if it has one
  // Whether it says where a packet goes. A filter for others needs that even if it is no news.
  bool is_scope = false;
  int version = 0;
  std::optional<std::uint8_t> protocol;

  // Within hg_headers.
  [[nodiscard]] int place() const;
  // Empty if the packet has no such field.
  [[nodiscard]] std::optional<Uint128> value_in(const PacketSample& sample) const;
};

// In the order in which patterns name them.
std::span<const HeaderField> header_fields();

constexpr int protocol_offset(int version) { return version == 4 ? 9 : 6; }

// For the value of a field of kAddress.
Address address_of(const HeaderField& field, Uint128 value);
// As the edge counts it: see unmap_nat64().
Address source_of(const PacketSample& sample);

}  // namespace headgate
