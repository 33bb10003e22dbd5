// Sources that are not to be taken for their neighbours, or that no ban may drop.
#include <fmt/core.h>

#include "datapath/fixture.hpp"

namespace headgate::test {
namespace {

using Nat64 = Offline;
using BanExemptions = Offline;

TEST_F(Nat64, EachClientHasTheBucketOfItsIpv4Address) {
  load("edge: {rules: [{name: all, limits: [{rate: 1/h, burst: 5}]}]}");
  for (int host = 1; host <= 10; ++host) {
    EXPECT_EQ(passed(udp_from(fmt::format("64:ff9b::198.51.100.{}", host)), 3), 3);
    EXPECT_EQ(passed(udp_from(fmt::format("198.51.100.{}", host)), 3), 2);
  }
  // These are outside the /96, and share a /64.
  EXPECT_EQ(passed(udp_from("64:ff9b::1:198.51.100.1"), 3), 3);
  EXPECT_EQ(passed(udp_from("64:ff9b::1:198.51.100.2"), 3), 2);
}

TEST_F(Nat64, ListsBansAndAsnsSeeTheIpv4Address) {
  load(R"(edge: {allow: [192.0.2.1], deny: [192.0.2.0/25, "64:ff9b::192.0.2.128/121", "::/8",
      "64:ff9b::/96"], rules: [{name: all, limits: [{per: asn, rate: 1/h, burst: 1}]}]})");
  set_prefix_state(banned("10.0.0.0/24"));
  EXPECT_EQ(send(udp_from("198.51.100.1")), "pass within_limit by all");
  for (const std::string prefix : {"", "64:ff9b::"}) {
    EXPECT_EQ(send(udp_from(prefix + "192.0.2.1")), "pass allow");
    EXPECT_EQ(send(udp_from(prefix + "192.0.2.2")), "drop deny");
    EXPECT_EQ(send(udp_from(prefix + "192.0.2.200")), "drop deny");
    EXPECT_EQ(send(udp_from(prefix + "10.0.0.9")), "drop ban");
    EXPECT_EQ(send(udp_from(prefix + "203.0.113.9")), "drop asn by all");
    EXPECT_EQ(send(udp_from(prefix + "10.0.1.9")), "pass within_limit by all");
  }
}

TEST_F(BanExemptions, ApiAllowLiftsBansAndNothingElse) {
  load(R"({api: {allow: [192.0.2.0/30, "2001:db8::1"]},
      edge: {deny: [192.0.2.3], rules: [{name: all, limits: [{rate: 1/h, burst: 2}]}]}})");
  set_prefix_state(banned("192.0.2.0/24"));
  set_prefix_state(banned("2001:db8::/64", std::nullopt, BanScope::kBanPorts));
  EXPECT_EQ(passed(syn_from("192.0.2.1"), 5), 2);
  EXPECT_EQ(passed(syn_from("2001:db8::1"), 5), 2);
  EXPECT_EQ(send(syn_from("192.0.2.3")), "drop deny");
  EXPECT_EQ(send(syn_from("192.0.2.4")), "drop ban");
  EXPECT_EQ(send(syn_from("2001:db8::2")), "drop ban");
  load("edge: {rules: []}");
  EXPECT_EQ(send(syn_from("192.0.2.2")), "drop ban");
}

TEST_F(BanExemptions, FollowTheStoreAsItMoves) {
  load("{store: {url: 'redis://redis.example'}, edge: {rules: []}}");
  set_prefix_state(banned("0.0.0.0/0"));
  set_prefix_state(banned("::/0"));
  offline->set_store_peers(std::vector{ip("10.0.0.5"), ip("2001:db8::5")});
  EXPECT_EQ(send(udp_from("10.0.0.5")), "pass no_rule");
  EXPECT_EQ(send(udp_from("2001:db8::5")), "pass no_rule");
  EXPECT_EQ(send(udp_from("2001:db8::6")), "drop ban");
  offline->set_store_peers(std::vector{ip("64:ff9b::10.0.0.6")});
  EXPECT_EQ(send(udp_from("10.0.0.5")), "drop ban");
  EXPECT_EQ(send(udp_from("64:ff9b::10.0.0.6")), "pass no_rule");
}

}  // namespace
}  // namespace headgate::test
