#include "unit/patterns/traffic.hpp"

#include <algorithm>

namespace headgate::test {
namespace {

void append(Bytes& bytes, Uint128 value, int count) {
  for (int i = count - 1; i >= 0; --i) bytes.push_back(static_cast<std::uint8_t>(value >> 8 * i));
}

// Only the start matters to a pattern.
Bytes noise(Random& random, std::size_t count, const Bytes& start = {}) {
  Bytes bytes(std::max(count, start.size()));
  for (std::size_t i = 0; i < std::min<std::size_t>(count, 40); ++i)
    bytes[i] = static_cast<std::uint8_t>(random());
  std::ranges::copy(start, bytes.begin());
  return bytes;
}

// The first 16 bits of IPv4, or those after 2a00::/16. They decide the ASN and the country.
std::uint32_t network_of(Address source) {
  return static_cast<std::uint16_t>(source.bits >> (source.is_ipv4() ? 16 : 96));
}

void move_to_network(IpPacket& packet, std::uint32_t network) {
  const int shift = packet.source.is_ipv4() ? 16 : 96;
  packet.source.bits ^= Uint128{network_of(packet.source) ^ (network & 0xffff)} << shift;
}

constexpr std::uint32_t kAsns = 997;
constexpr std::uint32_t kCountries = 53;

}  // namespace

std::uint32_t between(Random& random, std::uint32_t least, std::uint32_t most) {
  return static_cast<std::uint32_t>(least + random() % (std::uint64_t{most} - least + 1));
}

Bytes IpPacket::bytes() const {
  const std::size_t transport_bytes = (is_tcp ? 20 : 8) + payload.size();
  const std::uint32_t protocol = is_tcp ? 6 : 17;
  Bytes out;
  if (source.is_ipv4()) {
    append(out, (0x45 + option_words) << 8 | tos, 2);
    append(out, 20 + 4 * option_words + transport_bytes, 2);
    append(out, id << 16 | 0x4000, 4);
    append(out, ttl << 24 | protocol << 16, 4);
    append(out, Uint128{source.ipv4()} << 32 | 0xc0000201, 8);
    out.insert(out.end(), 4 * option_words, 1);
  } else {
    append(out, 6U << 28 | tos << 20 | id, 4);
    append(out, transport_bytes << 16 | protocol << 8 | ttl, 4);
    append(out, source.bits, 16);
    append(out, Uint128{0x20010db8} << 96 | 1, 16);
  }
  append(out, source_port << 16 | 4433, 4);
  if (is_tcp) {
    append(out, Uint128{sequence} << 32, 8);
    append(out, std::min<std::size_t>(transport_bytes / 4, 15) << 28 | 0x02 << 16 | window, 4);
    append(out, checksum << 16, 4);
  } else {
    append(out, transport_bytes << 16 | checksum, 4);
  }
  out.insert(out.end(), payload.begin(), payload.end());
  return out;
}

PacketSample IpPacket::sample(SharedOutcome outcome, float weight) const {
  Bytes all = bytes();
  if (source.is_ipv4()) all.erase(all.begin() + 20, all.begin() + 20 + 4 * option_words);
  const std::uint32_t country = network_of(source) % kCountries;
  PacketSample sample{
      .origin = {64'500 + network_of(source) % kAsns,
                 {static_cast<char>('A' + country / 26), static_cast<char>('A' + country % 26)}},
      .weight = weight,
      .origin_length = static_cast<std::uint8_t>(source.is_ipv4() ? 112 : 32),
      .outcome = outcome};
  std::copy_n(all.data(), std::min(all.size(), sizeof(sample.headers.bytes)), sample.headers.bytes);
  hg_measure_headers(&sample.headers);
  return sample;
}

Users::Users(Service service, double ipv6_share, std::size_t count, Random& random)
    : service_(service), ipv6_share_(ipv6_share), random_(random) {
  for (std::size_t i = 0; i < count; ++i) users_.push_back(new_user());
}

IpPacket Users::next() { return packet_of(users_[random_() % (1 + random_() % users_.size())]); }

IpPacket Users::stranger() { return packet_of(new_user()); }

IpPacket Users::new_user() {
  const bool ipv6 = between(random_, 0, 99) < 100 * ipv6_share_;
  const bool windows = between(random_, 0, 9) < 4;
  return {.source = ipv6 ? Address{Uint128{0x2a00} << 112 | Uint128{random_()} << 48 | 1}
                         : Address::from_ipv4(between(random_, 1 << 24, 0xdfffffff)),
          .ttl = (windows ? 128 : 64) - between(random_, 3, 12) - between(random_, 0, 10),
          .tos = between(random_, 0, 9) == 0 ? 0x28U : 0,
          .is_tcp = service_ == Service::kSyn,
          .source_port = between(random_, windows ? 49'152 : 32'768, 60'999),
          .window = windows || between(random_, 0, 1) == 0 ? 64'240U : 65'535U};
}

IpPacket Users::packet_of(IpPacket user) {
  user.id = between(random_, 0, 0xffff);
  user.checksum = between(random_, 1, 0xffff);
  user.sequence = between(random_, 0, 0xffffffff);
  const std::uint32_t roll = between(random_, 0, 99);
  const auto low_bits = static_cast<std::uint8_t>(roll % 16);
  switch (service_) {
    case Service::kGame:
      user.payload = noise(random_, roll < 30 ? 24 : between(random_, 40, 400), {'G', 1, low_bits});
      break;
    case Service::kQuic:
      user.payload =
          roll < 5
              ? noise(random_, 1200, {static_cast<std::uint8_t>(0xc0 | low_bits), 0, 0, 0, 1})
              : noise(random_, roll < 70 ? between(random_, 30, 45) : between(random_, 46, 1350),
                      {static_cast<std::uint8_t>(0x40 | low_bits)});
      break;
    case Service::kDns:
      user.payload = noise(random_, between(random_, 25, 70));
      std::ranges::copy(Bytes{1, 0, 0, 1, 0, 0, 0, 0, 0, 1}, user.payload.begin() + 2);
      break;
    case Service::kSyn:
      user.payload = user.ttl > 64 ? Bytes{2, 4, 5, 0xb4, 1, 3, 3, 8, 1, 1, 4, 2}
                                   : noise(random_, 20, {2, 4, 5, 0xb4, 4, 2, 8, 10});
  }
  return user;
}

std::vector<FloodShape> flood_shapes() {
  const auto ttl_and_length = [](IpPacket& packet, std::uint32_t choice, Random&) {
    packet.ttl = 130 + choice % 120;
    packet.payload.resize(300 + choice % 900);
  };
  const auto several = [=](std::uint32_t count) {
    return [=](IpPacket& packet, std::uint32_t choice, Random& random) {
      ttl_and_length(packet, choice + 37 * between(random, 1, count), random);
    };
  };
  return {
      {"ttl and length", ttl_and_length},
      {"ttl", [](auto& packet, auto choice, auto&) { packet.ttl = 130 + choice % 120; }},
      {"a ttl of real users",
       [](auto& packet, auto choice, auto&) { packet.ttl = 48 + choice % 9; }},
      {"length",
       [](auto& packet, auto choice, auto&) { packet.payload.resize(60 + choice % 1300); }},
      {"range of ttls",
       [](auto& packet, auto, auto& random) { packet.ttl = between(random, 200, 255); }},
      {"range of lengths",
       [](auto& packet, auto, auto& random) {
         packet.payload.resize(between(random, 1360, 1450));
       }},
      {"payload",
       [](auto& packet, auto choice, auto&) {
         for (int i = 0; i < 4; ++i) packet.payload[i] = static_cast<std::uint8_t>(choice >> 8 * i);
       }},
      {"source port",
       [](auto& packet, auto choice, auto&) { packet.source_port = choice % 65'536; }},
      {"id or flow label", [](auto& packet, auto choice, auto&) { packet.id = choice % 65'536; }},
      {"tos", [](auto& packet, auto choice, auto&) { packet.tos = 0x40 + choice % 32 * 4; }},
      {"checksum", [](auto& packet, auto, auto&) { packet.checksum = 0; }},
      {"common values together",
       [](auto& packet, auto choice, auto&) {
         packet.ttl = 50 + choice % 5;
         packet.tos = 0x28;
         packet.window = 65'535;
       }},
      {"source port behind IP options",
       [](auto& packet, auto, auto& random) {
         packet.option_words = between(random, 0, 10);
         packet.source_port = 19;
       }},
      {"source prefix", [](auto& packet, auto choice, auto&) { move_to_network(packet, choice); }},
      {"asn",
       [](auto& packet, auto choice, auto& random) {
         move_to_network(packet, choice % kAsns + kAsns * between(random, 1, 50));
       }},
      {"country",
       [](auto& packet, auto choice, auto& random) {
         move_to_network(packet, choice % kCountries + kCountries * between(random, 5, 1000));
       }},
      {"two at once", several(2)},
      {"four at once", several(4)},
  };
}

}  // namespace headgate::test
