#include <arpa/inet.h>

#include <random>

#include "net/address_set.hpp"
#include "support/inputs.hpp"

namespace headgate::test {
namespace {

Range range_of(std::string_view prefix) { return parse_prefix(prefix).value().range(); }

TEST(Address, SpellingsOfOneAddressAreEqual) {
  EXPECT_EQ(address("192.0.2.1"), Address::from_ipv4(0xc0000201));
  EXPECT_EQ(address("::ffff:192.0.2.1"), address("192.0.2.1"));
  EXPECT_EQ(address("::FFFF:c000:201"), address("192.0.2.1"));
  EXPECT_EQ(address("2001:0DB8:0:0::0001"), address("2001:db8::1"));
  EXPECT_EQ(to_string(address("::ffff:255.0.20.1")), "255.0.20.1");
}

TEST(Address, RefusesAllElse) {
  for (const char* text :
       {"", "1.2.3", "1.2.3.4.5", "256.1.1.1", "010.1.1.1", " 1.2.3.4", "1.2.3.4:80", "[::1]",
        "fe80::1%eth0", "1::2::3", "16909060", "example.com"}) {
    EXPECT_FALSE(parse_address(text)) << text;
  }
  EXPECT_FALSE(parse_address(std::string_view("1.2.3.4\0x", 9)));
  EXPECT_FALSE(parse_address(std::string(1000, ':')));
}

TEST(Address, Ipv6IsWrittenAsTheCLibraryWritesIt) {
  // One bit a group; the C library has a dotted form for addresses whose first six groups are zero.
  for (unsigned nonzero = 4; nonzero < 256; ++nonzero) {
    Address value;
    for (int group = 0; group < 8; ++group) {
      if ((nonzero >> group & 1) != 0) value.bits |= Uint128{0xabcdU >> group * 2} << 16 * group;
    }
    std::array<char, INET6_ADDRSTRLEN> expected{};
    inet_ntop(AF_INET6, value.bytes().data(), expected.data(), expected.size());
    EXPECT_EQ(to_string(value), expected.data());
    EXPECT_EQ(address(expected.data()), value);
  }
  EXPECT_EQ(to_string(Address{0}), "::");
  EXPECT_EQ(to_string(Address{1}), "::1");
}

TEST(Prefix, ParsesAndClearsHostBits) {
  for (const auto& [text, written] : {std::pair{"192.0.2.77/24", "192.0.2.0/24"},
                                      {"192.0.2.1/32", "192.0.2.1"},
                                      {"9.9.9.9/0", "0.0.0.0/0"},
                                      {"::ffff:192.0.2.1/120", "192.0.2.0/24"},
                                      {"2001:db8::1/33", "2001:db8::/33"},
                                      {"ffff::/0", "::/0"}}) {
    EXPECT_EQ(to_string(parse_prefix(text).value()), written);
  }
  for (const char* text :
       {"1.2.3.4/", "1.2.3.4/33", "1.2.3.4/-1", "::/129", "::/256", "::/8x", "/8"}) {
    EXPECT_FALSE(parse_prefix(text)) << text;
  }
}

TEST(Prefix, AClientIsAnIpv4AddressOrAnIpv6Prefix) {
  EXPECT_EQ(to_string(client_prefix(address("::ffff:192.0.2.1"), 64)), "192.0.2.1");
  EXPECT_EQ(to_string(client_prefix(address("2001:db8:0:1ff::6"), 56)), "2001:db8:0:100::/56");
}

TEST(Prefix, Ipv6NeverCoversIpv4) {
  EXPECT_FALSE(client_prefix(address("::1"), 64).contains(address("192.0.2.1")));
  EXPECT_TRUE(client_prefix(address("::1"), 64).contains(address("::2")));

  const AddressSet bogons({range_of("::/8")});
  EXPECT_TRUE(bogons.contains(address("::1")));
  EXPECT_TRUE(bogons.contains(address("ff::")));
  EXPECT_FALSE(bogons.overlaps(kAllIpv4));
  EXPECT_FALSE(AddressSet({kAllIpv4}).overlaps(range_of("::/0")));

  const AddressSet everything({range_of("::/0"), range_of("0.0.0.0/0")});
  EXPECT_TRUE(AddressSet(everything.ranges()).contains(address("192.0.2.1")));
  EXPECT_TRUE(everything.contains(Address{~Uint128{0}}));
}

TEST(AddressSet, AgreesWithAScanOfItsRanges) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Range> ranges(random() % 12);
    for (Range& range : ranges) {
      range.first = {random() % 100};
      range.last = {range.first.bits + random() % 10};
    }
    const AddressSet set(ranges);
    for (std::size_t i = 1; i < set.ranges().size(); ++i) {
      ASSERT_GT(set.ranges()[i].first, Address{set.ranges()[i - 1].last.bits + 1});
    }
    for (Uint128 first = 0; first < 112; ++first) {
      const Range probe{{first}, {first + round % 3}};
      ASSERT_EQ(set.overlaps(probe), std::ranges::any_of(ranges, [&](const Range& range) {
                  return range.first <= probe.last && probe.first <= range.last;
                }));
    }
  }
}

}  // namespace
}  // namespace headgate::test
