// Token buckets: their arithmetic, their scopes, the table of sources, and reloads.
#include <bpf/bpf.h>

#include <thread>

#include "datapath/fixture.hpp"

namespace headgate::test {
namespace {

using Buckets = Offline;

std::string one_rule(const std::string& limits, const std::string& more = "max_sources: 1024") {
  return "edge: {" + more + ", rules: [{name: r, limits: [" + limits + "]}]}";
}

Packet numbered_source(std::uint32_t number) {
  return {.source = Address::from_ipv4(0x0a000000 + number)};
}

// Without building a million frames.
void renumber(Frame& frame, std::uint32_t number) {
  for (int i = 1; i < 4; ++i) frame[26 + i] = static_cast<std::uint8_t>(number >> (24 - 8 * i));
}

TEST_F(Buckets, RefillExactlyOnTimeOnDayOneAndAfterTenYears) {
  load(one_rule("{rate: 10/s, burst: 1}"));
  for (const auto start : {0h, 24h * 208, 24h * 3653}) {
    at(start);
    EXPECT_EQ(send(udp_from("192.0.2.1")), "pass within_limit by r");
    at(start + 100ms - 1ns);
    EXPECT_EQ(send(udp_from("192.0.2.1")), "drop ip by r");
    EXPECT_EQ(send(udp_from("192.0.2.2")), "pass within_limit by r");
    at(start + 100ms);
    EXPECT_EQ(passed(udp_from("192.0.2.1"), 5), 1);
  }
}

TEST_F(Buckets, AdmitBurstPlusRateTimesTime) {
  load(one_rule("{rate: 333/s, burst: 50}"));
  int total = 0;
  for (auto time = 0ms; time <= 3s; ++time) {
    at(time);
    total += passed({}, 2);
  }
  EXPECT_EQ(total, 50 + 3 * 333);
}

TEST_F(Buckets, CountBytesAtTenGigabits) {
  load(one_rule("{rate: 10Gbit/s, burst: 2000B}"));
  int total = 0;
  for (auto time = 0us; time <= 1ms; ++time) {
    at(time);
    total += passed({.frame_bytes = 100}, 25);
  }
  EXPECT_EQ(total, (2000 + 1'250'000) / 100);
}

TEST_F(Buckets, EachScopeGroupsItsOwnSources) {
  struct Case {
    const char* per;
    const char* first;
    const char* same;
    const char* other;
  };
  for (const auto& [per, first, same, other] : {
           Case{"ip", "2001:db8::1", "2001:db8::ffff:0:0:6", "2001:db8:0:1::1"},
           Case{"subnet", "192.0.2.0", "192.0.2.255", "192.0.3.0"},
           Case{"subnet", "2001:db8:1::1", "2001:db8:1:ffff::1", "2001:db8:2::1"},
           Case{"asn", "198.51.100.127", "2001:db8:a::1", "198.51.100.128"},
           Case{"country", "198.51.100.200", "2001:db8:a::1", "203.0.113.1"},
       }) {
    load(one_rule(std::string("{rate: 1/h, per: ") + per + "}"));
    EXPECT_EQ(send(udp_from(first)), "pass within_limit by r") << per;
    EXPECT_EQ(send(udp_from(same)), std::string("drop ") + per + " by r");
    EXPECT_EQ(send(udp_from(other)), "pass within_limit by r") << per;
  }
  EXPECT_EQ(passed(udp_from("192.0.2.1"), 5), 5) << "an address of no known country";
}

TEST_F(Buckets, Ipv6ClientIsTheConfiguredPrefix) {
  load("clients: {ipv6_prefix: 128}\n" + one_rule("1/h"));
  EXPECT_EQ(passed(udp_from("2001:db8::1"), 2), 1);
  EXPECT_EQ(passed(udp_from("2001:db8::2"), 2), 1);
}

TEST_F(Buckets, NarrowLimitShieldsTheWideOneAndStaysCharged) {
  load(one_rule("{per: host, rate: 1/s, burst: 4}, {per: ip, rate: 1/h, burst: 3}"));
  EXPECT_EQ(passed(udp_from("192.0.2.1"), 100), 3);
  EXPECT_EQ(passed(udp_from("192.0.2.2"), 2), 1);
  at(10s);
  EXPECT_EQ(passed(udp_from("192.0.2.2"), 100), 1);
}

TEST_F(Buckets, RateOfZeroDropsEverything) {
  load(one_rule("0/s"));
  EXPECT_EQ(send(Packet{}), "drop ip by r");
  at(24h);
  EXPECT_EQ(send(Packet{}), "drop ip by r");
}

TEST_F(Buckets, ShadowLimitCountsAndDoesNotDrop) {
  load(one_rule("{rate: 1/h, burst: 2, shadow: true}, {per: host, rate: 1/h, burst: 7}"));
  EXPECT_EQ(passed({}, 10), 7);
  const EdgeStats stats = offline->stats();
  EXPECT_THAT(stats.shadow, testing::ElementsAre(testing::FieldsAre("r", "ip", 8)));
  EXPECT_EQ(count_in(stats, "r", "host").packets, 3);
}

TEST_F(Buckets, ProxiesAreSubjectToTheHostLimitAlone) {
  load("clients: {proxies: [198.51.100.0/24]}\n" +
       one_rule("1/h, {per: asn, rate: 1/h}, {per: host, rate: 1/h, burst: 6}"));
  EXPECT_EQ(passed(udp_from("198.51.100.1"), 10), 6);
}

TEST_F(Buckets, AMillionSourcesPushOutNeitherAnOffenderNorABanNorTheHostLimit) {
  // Slowly enough for every packet to be charged to its source before the host limit refuses it.
  load(one_rule("{per: ip, rate: 10/min, burst: 20}, {per: host, rate: 1000/min, burst: 1000}"));
  set_prefix_state(banned("192.0.2.66"));
  const Frame offender = build(udp_from("192.0.2.1"));
  Frame frame = build(numbered_source(0));
  constexpr std::uint32_t kSources = 1'000'000;
  int offender_within_limit = 0;
  int total = 0;
  for (std::uint32_t i = 0; i <= kSources; ++i) {
    at(std::chrono::nanoseconds(1min) * i / kSources);
    renumber(frame, i);
    for (int copy = 0; copy < 3; ++copy) total += !offline->run(frame).dropped;
    if (i % 10 != 0) continue;
    const FrameOutcome outcome = offline->run(offender);
    offender_within_limit += outcome.reason != "ip";
    total += !outcome.dropped;
  }
  EXPECT_EQ(offender_within_limit, 20 + 10);
  EXPECT_EQ(total, 1000 + 1000);
  EXPECT_EQ(send(udp_from("192.0.2.66")), "drop ban");
  EXPECT_GT(offline->stats().evictions, kSources / 4);
}

TEST_F(Buckets, EvictionComparesSharesOfBurstsNotTimes) {
  load(
      R"(edge: {max_sources: 1024, rules: [{name: fast, ports: [1], limits: [{rate: 1000/s, burst: 10}]},
                                           {name: slow, limits: [{rate: 1/h, burst: 10}]}]})");
  EXPECT_EQ(passed(udp_from("192.0.2.1", 1), 20), 10);
  for (std::uint32_t i = 0; i < 20'000; ++i) send(numbered_source(i));
  EXPECT_EQ(passed(udp_from("192.0.2.1", 1), 20), 0);
}

TEST_F(Buckets, MaxSourcesFloodingAtOnceAreHeld) {
  constexpr std::uint32_t kSources = 32'768;
  load(one_rule("{rate: 1/h, burst: 1}, {per: ip, rate: 1Gbit/s}", "max_sources: 32768"));
  Frame frame = build(numbered_source(0));
  std::uint32_t escaped = 0;
  for (int round = 0; round < 2; ++round) {
    for (std::uint32_t i = 0; i < kSources; ++i) {
      renumber(frame, i);
      escaped += !offline->run(frame).dropped && round > 0;
    }
  }
  EXPECT_LE(escaped, kSources / 1000);
  const EdgeStats stats = offline->stats();
  EXPECT_NEAR(static_cast<double>(stats.source_slots_in_use), 2 * kSources, kSources * 0.2);
  EXPECT_EQ(stats.source_slots, 4 * kSources);
}

TEST_F(Buckets, CpusShareOneBucket) {
  load(one_rule("{per: ip, rate: 1/h, burst: 30000}, {per: host, rate: 1/h, burst: 20000}"));
  const Frame frame = build({});
  send_frame(frame);
  const auto flood = [&] {
    bpf_test_run_opts run{.sz = sizeof(run), .data_in = frame.data()};
    run.data_size_in = static_cast<__u32>(frame.size());
    for (int i = 0; i < 20'000; ++i)
      ASSERT_EQ(bpf_prog_test_run_opts(offline->program_fd(), &run), 0);
  };
  std::thread other(flood);
  flood();
  other.join();
  EXPECT_EQ(count_in(offline->stats(), "r", "within_limit").packets, 20'000);
  EXPECT_EQ(count_in(offline->stats(), "r", "host").packets, 10'000);
}

using Reload = Offline;

TEST_F(Reload, NewRateAppliesAtOnceAndRefillsNothing) {
  for (const std::string per : {"ip", "asn", "country", "host"}) {
    offline.reset();
    const Packet packet = udp_from("203.0.113.1");
    load(one_rule("{rate: 1/min, burst: 100, per: " + per + "}"));
    EXPECT_EQ(passed(packet, 200), 100) << per;
    load(one_rule("{rate: 1000/s, burst: 100, per: " + per + "}"));
    at(10ms);
    EXPECT_EQ(passed(packet, 200), 10) << per;
    load(one_rule("{rate: 1/min, burst: 130, per: " + per + "}"));
    EXPECT_EQ(passed(packet, 200), 30) << per;
  }
}

TEST_F(Reload, BucketsAndCountersFollowTheRuleName) {
  const std::string web = "{name: web, ports: [80], limits: [{rate: 1/h, burst: 5}]}";
  const std::string dns = "{name: dns, ports: [53], limits: [{rate: 1/h, burst: 5}]}";
  load("edge: {max_sources: 1024, rules: [" + web + "]}");
  EXPECT_EQ(passed(udp_from("192.0.2.1", 80), 3), 3);
  load("edge: {max_sources: 50000, rules: [" + dns + ", " + web + "]}");
  EXPECT_EQ(passed(udp_from("192.0.2.1", 80), 9), 2);
  EXPECT_EQ(passed(udp_from("192.0.2.1", 53), 9), 5);
  EXPECT_EQ(count_in(offline->stats(), "web", "within_limit").packets, 5);
  EXPECT_EQ(count_in(offline->stats(), "web", "ip").packets, 7);

  load("edge: {max_sources: 1024, rules: [" + dns + "]}");
  load("edge: {max_sources: 1024, rules: [" + dns + ", {name: other, limits: [1/s]}]}");
  EXPECT_EQ(count_in(offline->stats(), "other", "ip").packets, 0);
  EXPECT_EQ(passed(udp_from("192.0.2.1", 53), 9), 0);
}

TEST_F(Reload, AsnKeepsItsBucketWhenTheDataChanges) {
  const std::string policy = one_rule("{per: asn, rate: 1/h}", "networks: [asn.csv]");
  folder.write("asn.csv", "192.0.2.0,192.0.2.255,64500,A\n");
  load(policy);
  EXPECT_EQ(passed(udp_from("192.0.2.1"), 2), 1);
  folder.write("asn.csv", "192.0.2.0,192.0.2.255,13,B\n198.51.100.0,198.51.100.255,64500,A\n");
  load(policy);
  folder.write("asn.csv", "192.0.2.0,192.0");
  EXPECT_THAT(failure_of([&] { load(policy); }), HasSubstr("asn.csv"));
  EXPECT_EQ(passed(udp_from("198.51.100.1"), 2), 0);
  EXPECT_EQ(passed(udp_from("192.0.2.1"), 2), 1);
}

TEST_F(Reload, ShrinkingTheTableKeepsTheOffenders) {
  load(one_rule("{rate: 1/h, burst: 10}", "max_sources: 50000"));
  for (std::uint32_t i = 0; i < 10'000; ++i) passed(numbered_source(i), i < 100 ? 10 : 1);
  load(one_rule("{rate: 1/h, burst: 10}"));
  for (std::uint32_t i = 0; i < 100; ++i) EXPECT_EQ(passed(numbered_source(i), 1), 0) << i;
}

TEST_F(Buckets, HeaviestSourcesStandOutOfAFlood) {
  load(one_rule("{rate: 1000/s, burst: 1}"));
  EXPECT_THAT(offline->heaviest(3).sources, testing::IsEmpty());
  const Frame offender = build({.source = ip("203.0.113.1"), .frame_bytes = 100});
  Frame frame = build(numbered_source(0));
  for (std::uint32_t i = 1; i <= 60'000; ++i) {
    at(50us * i);
    renumber(frame, i);
    offline->run(frame);
    if (i % 2 == 0) offline->run(offender);
    if (i % 20'000 == 0) offline->maintain();
  }
  const HeavyHitters top = offline->heaviest(3);
  ASSERT_EQ(top.sources.size(), 3);
  EXPECT_EQ(top.sources[0].id, "203.0.113.1");
  EXPECT_NEAR(top.sources[0].dropped_per_s, 9000, 1200);
  EXPECT_NEAR(top.sources[0].passed_per_s, 1000, 400);
  EXPECT_NEAR(top.sources[0].bytes_per_s, 1e6, 1.3e5);
  EXPECT_EQ(top.asns.at(0).id + top.asns.at(0).name + top.countries.at(0).id, "AS64500HalfAQ");

  at(1min);
  offline->maintain();
  EXPECT_THAT(offline->heaviest(3).sources, testing::IsEmpty());
}

TEST_F(Buckets, ASuddenFloodIsMeasuredThoughNobodyWasAsking) {
  load(one_rule("{rate: 1/h, burst: 1}"));
  EXPECT_EQ(passed(udp_from("203.0.113.1"), 50'000), 1);
  at(1s);
  EXPECT_NEAR(offline->heaviest(1).sources.at(0).dropped_per_s, 50'000, 1000);
}

}  // namespace
}  // namespace headgate::test
