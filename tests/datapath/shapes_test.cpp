// What the program reads out of frames of every shape.
#include <random>

#include "datapath/fixture.hpp"

namespace headgate::test {
namespace {

using Shapes = Offline;

constexpr const char* kShapesPolicy =
    R"(edge: {deny: [203.0.113.0/24, "2001:db8:dead::/48"], rules: [
    {name: ssh, protocol: tcp, ports: [22], syn: true, limits: unlimited},
    {name: syn, protocol: tcp, ports: [443], syn: true, limits: [1000000/s]},
    {name: dns, protocol: udp, source_ports: [53], limits: [1000000/s]},
    {name: web, protocol: tcp, ports: [80, 8000-8099], limits: [1000000/s]},
    {name: ping, protocol: icmp, limits: [1000000/s]}]})";

TEST_F(Shapes, DeniedSourceIsDroppedBehindAnyTags) {
  load(kShapesPolicy);
  for (const char* source : {"203.0.113.9", "2001:db8:dead::9"})
    for (int tags = 0; tags <= 4; ++tags)
      EXPECT_EQ(send({.source = ip(source), .vlan_tags = tags}), "drop deny") << source << tags;
  EXPECT_EQ(send({.source = ip("203.0.113.9"), .vlan_tags = 5}), "drop malformed");
  EXPECT_EQ(send({.source = ip("203.0.113.9"), .as_ipv6 = true}), "drop deny");
  EXPECT_EQ(send({.protocol = kTcp, .port = 443, .vlan_tags = 2}), "pass within_limit by syn");
}

TEST_F(Shapes, RulesSeeProtocolPortsAndFlags) {
  load(kShapesPolicy);
  for (const Address source : {ip("192.0.2.1"), ip("2001:db8::1")}) {
    const std::uint8_t icmp = source.is_ipv4() ? kIcmp : kIcmp6;
    const std::pair<Packet, const char*> cases[] = {
        {{source, kTcp, 443}, "pass within_limit by syn"},
        {{.source = source, .protocol = kTcp, .port = 443, .tcp_flags = kSyn | 0xc0},
         "pass within_limit by syn"},
        {{.source = source, .protocol = kTcp, .port = 443, .tcp_flags = kSyn | kAck},
         "pass no_rule"},
        {{source, kUdp, 443}, "pass no_rule"},
        {{source, kUdp, 5000, 53}, "pass within_limit by dns"},
        {{source, kUdp, 53}, "pass no_rule"},
        {{source, kTcp, 7999}, "pass no_rule"},
        {{source, kTcp, 8000}, "pass within_limit by web"},
        {{source, kTcp, 8099}, "pass within_limit by web"},
        {{source, kTcp, 8100}, "pass no_rule"},
        {{source, icmp}, "pass within_limit by ping"},
        {{source, kGre, 80}, "pass no_rule"},
    };
    for (const auto& [packet, want] : cases)
      EXPECT_EQ(send(packet), want) << to_string(source) << " port " << packet.port;
  }
}

TEST_F(Shapes, OnlySynsToTheLimitedPortAreLimited) {
  load("edge: {rules: [{name: new, ports: [443], syn: true, limits: [{rate: 1/h, burst: 5}]}]}");
  EXPECT_EQ(passed(syn_from("192.0.2.1"), 20), 5);
  EXPECT_EQ(passed({.protocol = kTcp, .port = 443, .tcp_flags = kAck, .frame_bytes = 50'000}, 1000),
            1000);
  EXPECT_EQ(passed(syn_from("192.0.2.1", 22), 20), 20);
}

TEST_F(Shapes, PortsAreReadAfterOptionsAndOnlyInTheFirstFragment) {
  load(kShapesPolicy);
  EXPECT_EQ(send({.protocol = kTcp, .port = 443, .option_words = 10}), "pass within_limit by syn");
  for (const Address source : {ip("192.0.2.1"), ip("2001:db8::1")}) {
    Packet packet{.source = source, .protocol = kTcp, .port = 443, .fragment = true};
    EXPECT_EQ(send(packet), "pass within_limit by syn");
    packet.fragment_offset = 185;
    EXPECT_EQ(send(packet), "pass within_limit by web");
    packet.protocol = kUdp;
    EXPECT_EQ(send(packet), "pass within_limit by dns");
    packet.protocol = kGre;
    EXPECT_EQ(send(packet), "pass no_rule");
  }
}

TEST_F(Shapes, TinyFragmentCannotHideASynBehindPadding) {
  load(kShapesPolicy);
  for (const Address source : {ip("192.0.2.1"), ip("2001:db8::1")}) {
    Packet packet{.source = source, .protocol = kTcp, .port = 443, .tcp_flags = kAck};
    packet.fragment = true;
    packet.transport_bytes = 8;
    EXPECT_EQ(send(packet), "pass within_limit by syn");
    packet.port = 22;
    packet.transport_bytes = 0;
    EXPECT_EQ(send(packet), "pass within_limit by syn");
  }
}

TEST_F(Shapes, SynIsFoundBehindExtensionHeadersAndALongChainIsStillCharged) {
  load(kShapesPolicy);
  Packet packet = syn_from("2001:db8::1", 8000);
  packet.extensions = {kHopByHop, kDestinationOptions, kRouting, kAuthentication};
  EXPECT_EQ(send(packet), "pass within_limit by web");
  packet.extensions.resize(8, kDestinationOptions);
  EXPECT_EQ(send(packet), "pass within_limit by web");

  load(R"(edge: {rules: [{name: ssh, protocol: tcp, ports: [22], limits: unlimited},
      {name: new, ports: [443], syn: true, limits: [{rate: 1/h, burst: 3}]}]})");
  packet.extensions.resize(30, kDestinationOptions);
  EXPECT_EQ(passed(packet, 10), 3);
  EXPECT_EQ(send(syn_from("2001:db8::1")), "drop ip by new");
}

TEST_F(Shapes, InterfaceWithNoEthernetHeaderIsFiltered) {
  load(kShapesPolicy, Framing::kBareIp);
  EXPECT_EQ(send({.source = ip("203.0.113.9"), .ethernet = false}), "drop deny");
  EXPECT_EQ(send({.source = ip("2001:db8:dead::9"), .ethernet = false}), "drop deny");
  EXPECT_EQ(send({.protocol = kTcp, .port = 443, .ethernet = false}), "pass within_limit by syn");
}

TEST_F(Shapes, AllOfAJumboFrameIsCharged) {
  load("edge: {rules: [{name: bytes, limits: [{rate: 8kbit/s, burst: 18100B}]}]}");
  EXPECT_EQ(passed({.frame_bytes = 9000}, 3), 2);
  EXPECT_EQ(send({.frame_bytes = 101}), "drop ip by bytes");
  EXPECT_EQ(send({.frame_bytes = 100}), "pass within_limit by bytes");
  EXPECT_EQ(count_in(offline->stats(), "bytes", "within_limit").bytes, 18'100);
}

TEST_F(Shapes, PortsBeyondTheFirstBufferAreRead) {
  load(kShapesPolicy);
  Packet packet = syn_from("2001:db8::1", 8000);
  packet.extensions = {kHopByHop, kDestinationOptions};
  const Frame shortest = build(packet);
  // Each header grows to its most, 2 KiB, which no first buffer has room for twice.
  constexpr std::size_t kChainAt = 54;
  constexpr std::size_t kLongestHeader = 2048;
  const auto tcp = shortest.begin() + kChainAt + (shortest[kChainAt + 1] + 1) * std::ptrdiff_t{16};
  Frame frame(shortest.begin(), shortest.begin() + kChainAt);
  for (const std::uint8_t next : {kDestinationOptions, kTcp}) {
    frame.insert(frame.end(), {next, 255});
    frame.resize(frame.size() + kLongestHeader - 2);
  }
  frame.insert(frame.end(), tcp, shortest.end());
  frame[18] = static_cast<std::uint8_t>((frame.size() - kChainAt) >> 8);
  frame[19] = static_cast<std::uint8_t>(frame.size() - kChainAt);
  EXPECT_EQ(send_frame(frame), "pass within_limit by web");
}

TEST_F(Shapes, AFrameGetsTheSameVerdictWhereverItsFirstBufferEnds) {
  constexpr std::uint32_t kLeastLinearBytes = 14;  // that a test run takes
  load(kShapesPolicy);
  if (!failure_of([&] { offline->run(build({}), kLeastLinearBytes); }).empty())
    GTEST_SKIP() << "choosing the size of the first buffer takes Linux 6.18";

  std::vector<Packet> packets;
  for (const char* source : {"203.0.113.9", "2001:db8:dead::9", "192.0.2.1", "2001:db8::1"}) {
    const Address from = ip(source);
    for (Packet packet : std::initializer_list<Packet>{
             {from, kTcp, 443},
             {from, kTcp, 443, 40'000, kAck},
             {from, kUdp, 5000, 53},
             {from, from.is_ipv4() ? kIcmp : kIcmp6},
             {.source = from, .protocol = kTcp, .port = 80, .vlan_tags = 4, .option_words = 10},
             {.source = from, .vlan_tags = 5},
             {.source = from, .protocol = kTcp, .port = 22, .extensions = {kHopByHop, kRouting}},
             {.source = from, .protocol = kTcp, .fragment = true, .fragment_offset = 9},
             {.source = from, .protocol = kTcp, .port = 443, .transport_bytes = 8},
             {.source = from, .protocol = kTcp, .port = 8000, .frame_bytes = 9000}})
      packets.push_back(std::move(packet));
  }
  for (const Framing framing : {Framing::kEthernet, Framing::kBareIp}) {
    offline.reset();
    load(kShapesPolicy, framing);
    std::uint64_t sent_bytes = 0;
    for (Packet& packet : packets) {
      packet.ethernet = framing == Framing::kEthernet;
      const Frame frame = build(packet);
      const std::string whole = send_frame(frame);
      sent_bytes += frame.size();
      for (auto linear = kLeastLinearBytes; linear < std::min<std::size_t>(frame.size(), 150);
           ++linear) {
        ASSERT_EQ(describe(offline->run(frame, linear)), whole)
            << "packet " << &packet - packets.data() << " cut at " << linear;
        sent_bytes += frame.size();
      }
    }
    std::uint64_t counted_bytes = 0;
    for (const EdgeCount& count : offline->stats().counts) counted_bytes += count.bytes;
    // Padding beyond the first buffer may go uncounted.
    EXPECT_THAT(counted_bytes,
                testing::AllOf(testing::Le(sent_bytes), testing::Gt(sent_bytes / 100 * 99)));
  }
}

TEST_F(Shapes, NoTruncatedOrDamagedFrameEscapesTheCountersOrTheDenyList) {
  load(kShapesPolicy);
  const Packet whole[] = {
      {.source = ip("203.0.113.9"), .protocol = kTcp, .vlan_tags = 1, .option_words = 3},
      {.source = ip("2001:db8:dead::9"), .extensions = {kHopByHop, kRouting}, .fragment = true}};
  std::mt19937 random(1);
  std::uint64_t sent = 0;
  for (const Packet& packet : whole) {
    const Frame frame = build(packet);
    const std::size_t source_known = packet.source.is_ipv4() ? 38 : 54;
    for (std::size_t size = 0; size <= frame.size(); ++size, ++sent) {
      EXPECT_EQ(send_frame(Frame(frame.begin(), frame.begin() + static_cast<int>(size))),
                size >= source_known ? "drop deny" : "pass no_rule");
    }
    for (int i = 0; i < 2000; ++i, ++sent) {
      Frame damaged = frame;
      for (int j = 0; j < 4; ++j) damaged[random() % damaged.size()] = random() & 0xff;
      offline->run(damaged);
    }
  }
  for (const EdgeCount& count : offline->stats().counts) sent -= count.packets;
  EXPECT_EQ(sent, 0);
}

class LinkTraffic : public Offline {
 protected:
  static Packet icmp6(const char* source, std::uint8_t type, std::uint8_t hop_limit) {
    return {.source = ip(source), .protocol = kIcmp6, .icmp_type = type, .hop_limit = hop_limit};
  }
  const Packet dhcp{.port = 68, .source_port = 67};
  const Packet too_big{.protocol = kIcmp, .icmp_type = 3, .icmp_code = 4};
};

TEST_F(LinkTraffic, PassesWhenAllButOneCountryIsDenied) {
  load(R"(edge: {allow: ["country:FR"], deny: [0.0.0.0/0, "::/0"]})");
  Frame arp = build({});
  arp[13] = 0x06;
  EXPECT_EQ(send_frame(arp), "pass link");
  Packet listener_query = icmp6("fe80::1", 130, 1);
  listener_query.extensions = {kHopByHop};
  for (const Packet& packet :
       {icmp6("fe80::1", 134, 255), icmp6("::", 135, 255), icmp6("2001:db8::1", 136, 255),
        icmp6("2001:db8::1", 2, 50), listener_query, dhcp, too_big, udp_from("fe80::1", 546)})
    EXPECT_EQ(send(packet), "pass link") << to_string(packet.source);
  EXPECT_EQ(send(udp_from("2001:db8:b::1")), "pass allow");
}

TEST_F(LinkTraffic, LookalikesAreOrdinaryPackets) {
  load(R"(edge: {deny: [0.0.0.0/0, "::/0"]})");
  Packet later_fragment = dhcp;
  later_fragment.fragment = true;
  later_fragment.fragment_offset = 1;
  for (const Packet& packet :
       {icmp6("2001:db8::1", 135, 254), icmp6("2001:db8::1", 130, 1), icmp6("fe80::1", 128, 255),
        Packet{.port = 443, .source_port = 67},
        Packet{.protocol = kTcp, .port = 68, .source_port = 67},
        Packet{.protocol = kIcmp, .icmp_type = 3, .icmp_code = 3}, later_fragment})
    EXPECT_EQ(send(packet), "drop deny") << to_string(packet.source);
}

TEST_F(LinkTraffic, ForgingItIsNoWayAroundThePolicy) {
  load("edge: {rules: [{name: all, limits: [{per: host, rate: 1/h, burst: 5}]}]}");
  EXPECT_EQ(passed(dhcp, 1000), 10 + 5);
  EXPECT_EQ(passed(too_big, 1000), 10);
  EXPECT_EQ(passed(icmp6("fe80::1", 135, 255), 1000), 100);
  EXPECT_EQ(send(icmp6("fe80::2", 135, 255)), "pass link");

  Packet spoofed = dhcp;
  int total = 0;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    spoofed.source = Address::from_ipv4(0x0a000000 + i);
    total += passed(spoofed, 1);
  }
  EXPECT_EQ(total, 100 - 10);
}

}  // namespace
}  // namespace headgate::test
