// Lists, bans and promotions.
#include <fmt/core.h>

#include <random>

#include "datapath/fixture.hpp"
#include "headgate/state.h"

namespace headgate::test {
namespace {

using Lists = Offline;

TEST_F(Lists, AllowComesBeforeDenyBansAndRules) {
  load(R"(edge: {allow: [203.0.113.7], deny: [AS64500, "country:FR"],
                 rules: [{name: r, limits: [0/s]}]})");
  set_prefix_state(banned("203.0.113.0/24"));
  EXPECT_EQ(send(udp_from("203.0.113.7")), "pass allow");
  for (const char* source : {"203.0.113.8", "198.51.100.127", "2001:db8:a::1", "2001:db8:b::1"})
    EXPECT_EQ(send(udp_from(source)), "drop deny") << source;
  EXPECT_EQ(send(udp_from("198.51.100.128")), "drop ip by r");
}

TEST_F(Lists, AllOfOneFamilyLeavesTheOtherAlone) {
  load(R"(edge: {deny: ["::/0"], rules: []})");
  EXPECT_EQ(send(udp_from("192.0.2.1")), "pass no_rule");
  EXPECT_EQ(send(udp_from("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")), "drop deny");
  load("edge: {deny: [0.0.0.0/0], rules: []}");
  set_prefix_state(banned("::/1"));
  EXPECT_EQ(send(udp_from("255.255.255.255")), "drop deny");
  EXPECT_EQ(send(udp_from("8000::1")), "pass no_rule");
  load("edge: {rules: []}");
  EXPECT_EQ(send(udp_from("192.0.2.1")), "pass no_rule");
  EXPECT_EQ(send(udp_from("2001:db8::1")), "drop ban");
}

TEST_F(Lists, SixtyFourRulesEachMatchTheirOwn) {
  std::string rules;
  for (int i = 0; i < 64; ++i)
    rules += fmt::format("{{name: r{0}, from: [10.0.{0}.0/24], ports: [1{0}], limits: [1/h]}},", i);
  load("edge: {max_sources: 1024, rules: [" + rules + "]}");
  for (int i = 0; i < 64; ++i) {
    const std::string n = std::to_string(i);
    const auto port = static_cast<std::uint16_t>(std::stoi("1" + n));
    EXPECT_EQ(send(udp_from("10.0." + n + ".1", port)), "pass within_limit by r" + n);
    EXPECT_EQ(send(udp_from("10.0." + n + ".1", port)), "drop ip by r" + n);
    EXPECT_EQ(send(udp_from("10.0.64.1", port)), "pass no_rule");
  }
}

// Small lists are looked up directly, large ones behind a filter.
TEST_F(Lists, AreExactAtEveryEdgeWhateverTheirSize) {
  std::mt19937_64 random(2);
  for (const int size : {1, 30, 6000}) {
    std::vector<Range> ranges;
    std::string text;
    for (int i = 0; i < size; ++i) {
      // Clustered, and of every width, so that cells are shared, split and spanned.
      const bool ipv4 = i % 2 == 0;
      const int spread = static_cast<int>(ipv4 ? 18 + random() % 14 : 20 + random() % 104);
      const Uint128 offset = (Uint128{random()} << 64 | random()) >> (128 - spread);
      const Address base{ip(ipv4 ? "64.0.0.0" : "2000::").bits + offset};
      const int host_bits = static_cast<int>(random() % (spread - 12));
      const Range range = i % 3 == 0 ? Range{base, {base.bits + random() % 300}}
                                     : Prefix::containing(base, 128 - host_bits).range();
      ranges.push_back(range);
      text += to_string(range.first) + "-" + to_string(range.last) + "\n";
    }
    folder.write("deny.txt", text);
    load(R"(edge: {deny: ["file:deny.txt"], rules: []})");
    const AddressSet denied(ranges);
    for (const auto& [first, last] : ranges) {
      for (const Uint128 bits : {first.bits - 1, first.bits, last.bits, last.bits + 1}) {
        ASSERT_EQ(send({.source = {bits}}), denied.contains({bits}) ? "drop deny" : "pass no_rule")
            << to_string(Address{bits});
      }
    }
  }
}

TEST_F(Lists, RuleFindsItsSourcesBesideALongDenyList) {
  std::string text;
  for (std::uint32_t i = 0; i < 5000; ++i)
    text += to_string(Address::from_ipv4(0x0a000000 + 2 * i)) + "\n";
  folder.write("deny.txt", text);
  load(R"(edge: {deny: ["file:deny.txt"], rules: [
    {name: pings, protocol: icmp, limits: [100/s]},
    {name: named, from: [192.0.2.1, AS64502], limits: [100/s]},
    {name: others, limits: [100/s]}]})");
  EXPECT_EQ(send(udp_from("192.0.2.1")), "pass within_limit by named");
  EXPECT_EQ(send(udp_from("2001:db8:b::1")), "pass within_limit by named");
  EXPECT_EQ(send(udp_from("10.0.0.1")), "pass within_limit by others");
  EXPECT_EQ(send({.source = ip("192.0.2.1"), .protocol = kIcmp}), "pass within_limit by pings");
  EXPECT_EQ(send({.source = ip("10.0.0.2"), .protocol = kIcmp}), "drop deny");
}

TEST_F(Lists, LongFromListAndTheProxiesEachOpenTheirRule) {
  std::string text;
  for (std::uint32_t i = 0; i < 5000; ++i)
    text += to_string(Address::from_ipv4(0x0a000000 + 2 * i)) + "\n";
  folder.write("from.txt", text);
  load(R"({clients: {proxies: [10.0.0.0/30]}, edge: {deny: [10.0.0.8], rules: [
    {name: listed, from: ["file:from.txt"], limits: [100/s]},
    {name: proxied, from: [proxies], limits: [100/s]},
    {name: others, limits: [100/s]}]}})");
  EXPECT_EQ(send(udp_from("10.0.0.2")), "pass within_limit by listed");
  EXPECT_EQ(send(udp_from("10.0.0.3")), "pass within_limit by proxied");
  EXPECT_EQ(send(udp_from("10.0.0.4")), "pass within_limit by listed");
  EXPECT_EQ(send(udp_from("10.0.0.5")), "pass within_limit by others");
  EXPECT_EQ(send(udp_from("10.0.0.8")), "drop deny");
}

class PrefixStates : public Offline {
 protected:
  void SetUp() override {
    Offline::SetUp();
    if (IsSkipped() || HasFailure()) return;
    load(R"(
clients: {proxies: [192.0.2.200]}
bans: {after: 100/min, ports: [443]}
edge: {max_sources: 1024, rules: [
  {name: customers, from: ["tier:pro", "tier:enterprise"], protocol: tcp, limits: [100/s]},
  {name: others, protocol: tcp, ports: [80], limits: [{per: host, rate: 0/s}]}]})");
  }
};

TEST_F(PrefixStates, BanExpiresWithoutTheDaemon) {
  set_prefix_state(banned("192.0.2.1", 10s));
  at(10s - 1ns);
  EXPECT_EQ(send(udp_from("192.0.2.1")), "drop ban");
  EXPECT_EQ(send(udp_from("192.0.2.2")), "pass no_rule");
  at(10s);
  EXPECT_EQ(send(udp_from("192.0.2.1")), "pass no_rule");
}

TEST_F(PrefixStates, AnyBanThatCoversAnAddressApplies) {
  set_prefix_state(banned("10.0.0.0/8", 20s));
  set_prefix_state(banned("10.1.2.3", 10s));
  at(15s);
  EXPECT_EQ(send(udp_from("10.1.2.3")), "drop ban");
  offline->maintain();
  EXPECT_EQ(send(udp_from("10.255.255.255")), "drop ban");
  EXPECT_EQ(send(udp_from("11.0.0.0")), "pass no_rule");
}

TEST_F(PrefixStates, BansOfEveryLengthEndExactlyAndCanBeLifted) {
  for (const auto& [text, shortest] :
       {std::pair{"2001:db8:aaaa:5555:aaaa:5555:aaaa:5555", 3}, std::pair{"170.85.170.85", 97}}) {
    for (int length = shortest; length <= 128; ++length) {
      const Prefix prefix = Prefix::containing(ip(text), length);
      const auto [first, last] = prefix.range();
      set_prefix_state(banned(to_string(prefix)));
      EXPECT_EQ(send({.source = first}) + send({.source = last}), "drop bandrop ban") << length;
      EXPECT_EQ(send({.source = {first.bits - 1}}), "pass no_rule") << length;
      EXPECT_EQ(send({.source = {last.bits + 1}}), "pass no_rule") << length;
      set_prefix_state({.prefix = prefix});
      EXPECT_EQ(send({.source = first}), "pass no_rule") << length;
    }
  }
}

TEST_F(PrefixStates, ScopeDecidesWhichPacketsABanDrops) {
  set_prefix_state(banned("2001:db8::/64", 1h, BanScope::kBanPorts));
  set_prefix_state(banned("192.0.2.2", 1h, BanScope::kRequests));
  EXPECT_EQ(send(syn_from("2001:db8::1", 443)), "drop ban");
  EXPECT_EQ(send(udp_from("2001:db8::1", 443)), "drop ban");
  EXPECT_EQ(send(syn_from("2001:db8::1", 22)), "pass no_rule");
  EXPECT_EQ(send(syn_from("192.0.2.2", 443)), "pass no_rule");
  Packet hidden = syn_from("2001:db8::1", 443);
  hidden.extensions.resize(20, kDestinationOptions);
  EXPECT_EQ(send(hidden), "drop ban");

  load("bans: {after: 100/min, ports: all}\nedge: {rules: []}");
  EXPECT_EQ(send(syn_from("2001:db8::1", 22)), "drop ban");
}

TEST_F(PrefixStates, ProxyIsNeverBanned) {
  set_prefix_state(banned("192.0.2.0/24"));
  EXPECT_EQ(send(udp_from("192.0.2.200")), "pass no_rule");
  EXPECT_EQ(send(udp_from("192.0.2.201")), "drop ban");
}

TEST_F(PrefixStates, PacketsAloneNeverCauseABan) {
  EXPECT_EQ(passed(syn_from("192.0.2.53", 80), 5000), 0);
  offline->maintain();
  EXPECT_EQ(send(udp_from("192.0.2.53")), "pass no_rule");
}

TEST_F(PrefixStates, PromotionOpensItsTiersRuleUntilItEnds) {
  PrefixState prefix_state = promoted("2001:db8::/64", "free", 2h);
  prefix_state.promotions.push_back(promoted("2001:db8::/64", "enterprise", 1h).promotions[0]);
  set_prefix_state(prefix_state);
  set_prefix_state(promoted("192.0.2.1", "free", 1h));
  EXPECT_EQ(send(syn_from("2001:db8::7", 80)), "pass within_limit by customers");
  EXPECT_EQ(send(syn_from("192.0.2.1", 80)), "drop host by others");
  at(1h);
  EXPECT_EQ(send(syn_from("2001:db8::7", 80)), "drop host by others");
}

TEST_F(PrefixStates, ReplacingForgetsWhatIsNotNamed) {
  set_prefix_state(banned("192.0.2.1"));
  offline->replace_prefix_states(std::vector{banned("192.0.2.2")});
  offline->maintain();
  EXPECT_EQ(send(udp_from("192.0.2.1")), "pass no_rule");
  EXPECT_EQ(send(udp_from("192.0.2.2")), "drop ban");
}

TEST_F(PrefixStates, HoldOverAHundredThousandBansAndRefuseOneTooMany) {
  const auto address = [](std::uint32_t i) { return Address::from_ipv4(0x0a000000 + 2 * i); };
  std::vector<PrefixState> batch(10'000, banned("10.0.0.0", 1h));
  for (std::uint32_t stored = 0; stored < HG_MAX_PREFIXES;) {
    for (PrefixState& prefix_state : batch) prefix_state.prefix.base = address(stored++);
    offline->update_prefix_states(batch);
  }
  EXPECT_THAT(failure_of([&] { set_prefix_state(banned("192.0.2.1")); }),
              testing::AllOf(HasSubstr("500000"), HasSubstr("500001")));
  for (std::uint32_t i = 0; i < HG_MAX_PREFIXES; i += 997) {
    ASSERT_EQ(send({.source = address(i)}), "drop ban");
    ASSERT_EQ(send({.source = {address(i).bits + 1}}), "pass no_rule");
  }
  at(1h);
  offline->maintain();
  set_prefix_state(banned("192.0.2.1"));
  EXPECT_EQ(send(udp_from("192.0.2.1")), "drop ban");
}

}  // namespace
}  // namespace headgate::test
