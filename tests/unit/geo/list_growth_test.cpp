#include "geo/list_growth.hpp"

#include <gmock/gmock.h>

#include "geo/source_list.hpp"

namespace headgate {
namespace {

AddressSet set_of_list(std::string_view text) {
  std::vector<Range> ranges;
  parse_source_list(text, "list.txt", [&](const SourceEntry& entry, std::string_view, std::size_t) {
    ranges.push_back(std::get<Range>(entry));
  });
  return AddressSet(std::move(ranges));
}

std::string growth_between(std::string_view before, std::string_view after) {
  return vast_growth(set_of_list(before), set_of_list(after)).value_or("");
}

TEST(ListGrowth, OrdinaryUpdatesAreNotVast) {
  EXPECT_EQ(growth_between("", "10.0.0.0/9\n2001:db8::/19"), "");
  EXPECT_EQ(growth_between("192.0.2.1", "198.51.0.0/16\n2001:db8::/29"), "");
  EXPECT_EQ(growth_between("224.0.0.0/3", "224.0.0.0/3\n10.0.0.0/8"), "");
  EXPECT_EQ(growth_between("0.0.0.0/0\n::/0", "0.0.0.0/0\n::/0"), "");
  EXPECT_EQ(growth_between("0.0.0.0/0\n::/0", "192.0.2.1"), "");
}

TEST(ListGrowth, WhatIsLostMakesUpForNothing) {
  EXPECT_EQ(growth_between("192.0.2.1", "192.0.0.0/2"), "25% of IPv4");
  EXPECT_EQ(growth_between("192.0.2.1", "10.0.0.0/8"), "0.391% of IPv4");
  EXPECT_EQ(growth_between("10.0.0.0/8\n224.0.0.0/3", "10.0.0.0/8\n192.0.0.0/3"), "12.5% of IPv4");
  EXPECT_EQ(growth_between("0.0.0.0/0\n2001:db8::/32", "2000::/4"), "6.25% of IPv6");
  EXPECT_EQ(growth_between("::/3", "::/3\n2a00::/12"), "0.0244% of IPv6");
}

TEST(ListGrowth, HarmlessAddressesNeitherCountNorExcuseOthers) {
  const AddressSet before = set_of_list("192.0.2.1");
  EXPECT_FALSE(vast_growth(before, set_of_list("10.0.0.0/8\nfc00::/7"), internal_addresses()));
  EXPECT_TRUE(vast_growth(before, set_of_list("10.0.0.0/7"), internal_addresses()));
}

TEST(ListGrowth, NoCutOfARowYieldsAWideNetwork) {
  for (const std::string_view row : {"203.0.5.0/24", "198.51.0.0/16", "192.0.2.7/32",
                                     "2001:db8::/48", "2001:db8::1/128", "2001:db8::/96"}) {
    for (std::size_t size = 1; size < row.size(); ++size) {
      try {
        EXPECT_EQ(growth_between(row, row.substr(0, size)), "") << row.substr(0, size);
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("list.txt:1"));
      }
    }
  }
  EXPECT_TRUE(set_of_list("10.1.2.3/8\n224.0.0.0/3").contains(*parse_address("10.0.0.1")));
}

}  // namespace
}  // namespace headgate
