#include "config/load_policy.hpp"
#include "datapath/fixture.hpp"
#include "edge/attach/native_remedy.hpp"

namespace headgate::test {
namespace {

TEST_F(Planning, ExplainsOriginVerdictAndRule) {
  const auto built = plan(R"(edge: {allow: [203.0.113.7], deny: ["country:AQ"], rules: [
      {name: partners, from: [AS64501], limits: unlimited},
      {name: new, ports: [443], syn: true, limits: [10/s]},
      {name: udp, protocol: udp, limits: [10/s]}]})");
  const auto explain = [&](const Probe& probe) {
    const Explanation found = built->explain(probe);
    return found.verdict + (found.rule != nullptr ? " " + found.rule->name : "");
  };
  EXPECT_EQ(explain({ip("203.0.113.7")}), "allow");
  EXPECT_EQ(explain({ip("203.0.113.8")}), "deny");
  EXPECT_EQ(explain({ip("198.51.100.128")}), "limit partners");
  EXPECT_EQ(explain({.source = ip("192.0.2.1"), .port = 443, .syn = true}), "limit new");
  EXPECT_EQ(explain({ip("192.0.2.1"), Protocol::kTcp, 443}), "pass");
  EXPECT_EQ(explain({ip("192.0.2.1"), Protocol::kUdp}), "limit udp");

  const Explanation known = built->explain({ip("2001:db8:b::1")});
  EXPECT_EQ(known.origin, (Origin{64502, {'F', 'R'}}));
  EXPECT_EQ(known.asn_name, "Six");
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST_F(Planning, WarnsWhenTheDataLacksWhatThePolicyUses) {
  folder.write("asn.csv", "192.0.2.0,192.0.2.255,64500,A\n");
  folder.write("country.csv", "192.0.2.0,192.0.2.255,DE\n");
  folder.write("list.txt", "country:AQ\n");
  plan(R"(edge: {networks: [asn.csv], deny: ["file:list.txt"]})");
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("no country data")));
  plan("edge: {networks: [country.csv]}");
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("no ASN data")));
}

TEST_F(Planning, RefusesABurstThatTheClockCannotHold) {
  EXPECT_THAT(
      failure_of([&] { plan("edge: {rules: [{name: r, limits: [{rate: 1/day, burst: 9999}]}]}"); }),
      HasSubstr("ten years"));
}

TEST_F(Planning, ExplainsAClientBehindNat64AsItsIpv4Address) {
  const auto built = plan("edge: {deny: [AS64501]}");
  const Explanation found = built->explain({ip("64:ff9b::198.51.100.200")});
  EXPECT_EQ(found.origin.asn, 64501);
  EXPECT_EQ(found.verdict, "deny");
  EXPECT_THAT(parse_policy(R"(edge: {deny: ["64:ff9b::/96"]})").warnings,
              testing::Contains(HasSubstr("matches nothing")));
}

TEST(NativeRemedy, FitsTheDriverEvenWhenTheKernelGivesNoReason) {
  using testing::AllOf;
  using testing::Not;
  for (const char* refusal : {"Invalid argument", "The number of configured RX queues should be"}) {
    EXPECT_THAT(native_remedy("ens4", "gve", refusal),
                AllOf(HasSubstr("ethtool -L ens4 rx N tx N"), Not(HasSubstr("combined"))));
  }
  EXPECT_THAT(native_remedy("eth2", "mlx5_core", "Invalid argument"),
              AllOf(HasSubstr("ethtool -K eth2 lro off rx-gro-hw off"), HasSubstr("mtu 3498")));
  EXPECT_THAT(native_remedy("eth0", "ixgbe", "Invalid argument"), HasSubstr("dmesg"));
}

}  // namespace
}  // namespace headgate::test
