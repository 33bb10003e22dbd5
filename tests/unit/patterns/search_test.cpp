// The search for patterns, on seeded traffic. It prints how well it does.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "edge/patterns/limit_floods.hpp"
#include "unit/patterns/traffic.hpp"

namespace headgate::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using Source = std::function<IpPacket()>;

constexpr double kRoundSeconds = 0.25;
constexpr double kLimitPerSecond = 2000;
constexpr double kUsualPerSecond = 500;
constexpr std::array kServices{Service::kGame, Service::kQuic, Service::kDns, Service::kSyn};

// HEADGATE_SEEDS asks for more.
unsigned seeds() {
  const char* wanted = std::getenv("HEADGATE_SEEDS");
  return wanted != nullptr ? static_cast<unsigned>(std::stoul(wanted)) : 4;
}

// A service under one host limit, whose drops fall at random.
struct Scene {
  explicit Scene(unsigned seed, std::size_t user_count = 300)
      : random(seed),
        users(kServices[seed % 4], std::array{0.0, 0.3, 1.0}[seed % 3], user_count, random) {}

  std::vector<PacketSample> calm_round() {
    std::vector<PacketSample> samples(64);
    for (PacketSample& sample : samples)
      sample = users.next().sample(SharedOutcome::kCalm, kUsualPerSecond * kRoundSeconds / 64);
    return samples;
  }

  std::vector<PacketSample> surge_round(const Source& surge, double per_s) {
    const double total = per_s + kUsualPerSecond;
    const auto draw = [&] { return between(random, 0, static_cast<std::uint32_t>(total)); };
    std::vector<PacketSample> samples(640);
    for (PacketSample& sample : samples) {
      sample =
          (draw() < kUsualPerSecond ? users.next() : surge())
              .sample(draw() < kLimitPerSecond ? SharedOutcome::kBusy : SharedOutcome::kRefused,
                      static_cast<float>(total * kRoundSeconds / 640));
    }
    return samples;
  }

  void calm(int rounds) {
    for (int i = 0; i < rounds; ++i) tracker.observe(calm_round(), kRoundSeconds);
  }
  void surge(int rounds, const Source& source, double per_s = 40'000) {
    for (int i = 0; i < rounds; ++i) tracker.observe(surge_round(source, per_s), kRoundSeconds);
  }

  Source strangers() {
    return [this] { return users.stranger(); };
  }
  Source flood(std::uint32_t ttl, std::size_t length) {
    return [=, this] {
      IpPacket packet = users.stranger();
      packet.ttl = ttl;
      packet.payload.resize(length - 28);
      return packet;
    };
  }

  // The share of these packets that would have to wait for the others.
  [[nodiscard]] double demoted(const Source& source) const {
    constexpr int kPackets = 400;
    int count = 0;
    for (int i = 0; i < kPackets && tracker.should_apply(); ++i) {
      const PacketSample sample = source().sample();
      count += std::ranges::any_of(tracker.patterns(),
                                   [&](const auto& it) { return it.pattern.fits(sample); });
    }
    return static_cast<double>(count) / kPackets;
  }

  [[nodiscard]] std::vector<std::string> words() const {
    std::vector<std::string> all;
    for (const TrackedPattern& it : tracker.patterns()) all.push_back(it.pattern.words());
    return all;
  }

  Random random;
  Users users;
  PatternTracker tracker;
};

// The search, the program's matcher and libpcap must mean the same by a pattern.
void expect_agreement(const Pattern& pattern, const std::vector<IpPacket>& packets) {
  const std::string filter = pattern.tcpdump_filter();
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> pcap(pcap_open_dead(DLT_RAW, 65'535),
                                                            pcap_close);
  bpf_program program{};
  ASSERT_EQ(pcap_compile(pcap.get(), &program, filter.c_str(), 1, PCAP_NETMASK_UNKNOWN), 0)
      << filter << ": " << pcap_geterr(pcap.get());
  const std::unique_ptr<bpf_program, decltype(&pcap_freecode)> owner(&program, pcap_freecode);
  const PatternMatcher matcher = pattern.matcher();
  for (const IpPacket& packet : packets) {
    const PacketSample sample = packet.sample();
    const bool fits = pattern.fits(sample);
    const auto& [asn, country] = matcher.origin;
    ASSERT_EQ(fits, hg_headers_fit(&sample.headers, &matcher.headers) != 0 &&
                        (asn == 0 || asn == sample.origin.asn) &&
                        (country == Country{} || country == sample.origin.country))
        << pattern.words();
    const bool is_listed =
        pattern.networks.empty() || std::ranges::any_of(pattern.networks, [&](const Prefix& it) {
          return it.contains(packet.source);
        });
    const Bytes bytes = packet.bytes();
    const auto size = static_cast<bpf_u_int32>(bytes.size());
    const pcap_pkthdr header{.caplen = size, .len = size};
    ASSERT_EQ(fits && is_listed, pcap_offline_filter(&program, &header, bytes.data()) != 0)
        << pattern.words() << " as " << filter;
  }
}

TEST(PatternSearch, FindsFloodsOfManyShapesWithinASecond) {
  unsigned seed = 0;
  int found_in_all = 0;
  double real_in_all = 0;
  for (const FloodShape& shape : flood_shapes()) {
    unsigned found = 0;
    double real = 0;
    double worst = 0;
    for (unsigned i = 0; i < seeds(); ++i) {
      Scene scene(++seed);
      const std::uint32_t choice = between(scene.random, 0, 0xffffffff);
      const Source flood = [&] {
        IpPacket packet = scene.users.stranger();
        shape.apply(packet, choice, scene.random);
        return packet;
      };
      scene.calm(20);
      scene.surge(4, flood, between(scene.random, 8000, 200'000));
      const double covered = scene.demoted(flood);
      const double share = scene.demoted(scene.strangers());
      if (covered < 0.95 || share > 0.05)
        fmt::print("  seed {}: {:.0f}% of the flood and {:.1f}% of new users fit {}\n", seed,
                   100 * covered, 100 * share, fmt::join(scene.words(), "; "));
      found += covered >= 0.95;
      real += share;
      worst = std::max(worst, share);

      std::vector<IpPacket> packets(100);
      std::ranges::generate(packets,
                            [&] { return scene.random() % 2 ? flood() : scene.users.next(); });
      for (const TrackedPattern& it : scene.tracker.patterns())
        expect_agreement(it.pattern, packets);
    }
    fmt::print("{:30} found {} of {}; of new users {:.2f}% fit, at worst {:.2f}%\n", shape.name,
               found, seeds(), 100 * real / seeds(), 100 * worst);
    EXPECT_GE(found, seeds() * 3 / 4) << shape.name;
    found_in_all += static_cast<int>(found);
    real_in_all += real;
  }
  fmt::print("in all: found {} of {}; of new users {:.2f}% fit\n", found_in_all, seed,
             100 * real_in_all / seed);
  EXPECT_GE(found_in_all, 0.97 * seed);
  EXPECT_LE(real_in_all / seed, 0.015);
}

TEST(PatternSearch, FindsNoneInASurgeOfRealUsers) {
  for (unsigned seed = 0; seed < 3 * seeds(); ++seed) {
    Scene scene(seed, seed % 5 == 0 ? 10 : 300);
    scene.calm(seed % 7 == 6 ? 0 : 20);
    for (const double per_s : {2500, 8000, 100'000}) {
      scene.surge(2, scene.strangers(), per_s);
      EXPECT_THAT(scene.words(), IsEmpty()) << "seed " << seed << " at " << per_s;
    }
  }
}

TEST(PatternSearch, DemotesNoPartOfARealSurgeForBeingNew) {
  for (const double per_s : {3000, 40'000}) {
    Scene scene(0);
    const Source half_on_a_new_version = [&] {
      IpPacket packet = scene.users.stranger();
      if (scene.random() % 2 == 0) packet.payload[1] = 2;
      return packet;
    };
    scene.calm(20);
    scene.surge(4, half_on_a_new_version, per_s);
    EXPECT_EQ(scene.demoted(half_on_a_new_version), 0) << per_s;
  }
}

TEST(PatternSearch, LeavesAloneNewcomersWhoDifferFromEarlierUsers) {
  Scene scene(0);
  const Source newcomers = scene.flood(77, 500);
  const Source flood = scene.flood(241, 361);
  scene.calm(20);
  scene.surge(8, [&] { return scene.random() % 16 == 0 ? newcomers() : flood(); }, 20'000);
  EXPECT_THAT(scene.words(), ElementsAre("ttl 241, length 361"));
}

TEST(PatternSearch, FollowsAFloodThatChangesAndLapsesWithIt) {
  Scene scene(0);
  scene.calm(20);
  for (std::uint32_t ttl = 200; ttl < 212; ++ttl) {
    scene.surge(1, scene.flood(ttl, ttl + 300));
    EXPECT_EQ(scene.demoted(scene.flood(ttl, ttl + 300)), 1) << ttl;
  }
  scene.surge(8, scene.flood(241, 361));
  EXPECT_THAT(scene.words(), ElementsAre("ttl 241, length 361"));
  scene.calm(16);
  EXPECT_THAT(scene.words(), IsEmpty());
}

TEST(PatternSearch, FindsAFloodThatWasThereFromTheStart) {
  Scene scene(0);
  scene.surge(2, scene.flood(241, 361));
  EXPECT_GE(scene.demoted(scene.flood(241, 361)), 0.85);
  EXPECT_EQ(scene.demoted(scene.strangers()), 0);
}

TEST(LimitFloods, ListsAFloodFromItsStartToItsEnd) {
  Scene scene(0);
  LimitFloods floods;
  Instant now;
  const auto observe = [&](std::vector<PacketSample> samples, bool shadow = false) {
    now += std::chrono::milliseconds(250);
    return floods.observe({kRoundSeconds, {{"game", std::move(samples)}}}, now, shadow);
  };
  const Source one = scene.flood(241, 361);
  const Source other = scene.flood(9, 1000);
  const Source both = [&] { return scene.random() % 4 == 0 ? other() : one(); };
  for (int i = 0; i < 20; ++i) EXPECT_THAT(observe(scene.calm_round()).floods, IsEmpty());

  const Instant started_at = now;
  const PatternUpdate first = observe(scene.surge_round(both, 40'000));
  ASSERT_THAT(first.rules, ElementsAre(Field(&RulePatterns::rule, "game")));
  const Flood flood = first.floods.at(0);
  EXPECT_EQ(flood.started_at, started_at);
  EXPECT_EQ(flood.port, 4433);
  EXPECT_EQ(flood.action, "ordered");
  EXPECT_NEAR(static_cast<double>(flood.peak_per_s), 40'500, 10);
  ASSERT_THAT(flood.patterns, ElementsAre(Field(&FloodPattern::description, "ttl 241, length 361"),
                                          Field(&FloodPattern::description, "ttl 9, length 1000")));
  EXPECT_NEAR(flood.patterns[0].share, 0.74, 0.06);
  EXPECT_EQ(flood.patterns[0].filter,
            "ip and udp and dst net 192.0.2.1 and dst port 4433 and ip[8] = 241 and ip[2:2] = 361");

  const PatternUpdate in_shadow = observe(scene.surge_round(both, 40'000), true);
  EXPECT_THAT(in_shadow.rules, IsEmpty());
  EXPECT_EQ(in_shadow.floods.at(0).action, "shadow");

  const PatternUpdate without_the_rule = floods.observe({}, now, false);
  EXPECT_EQ(without_the_rule.floods.at(0).id, flood.id);
  EXPECT_EQ(without_the_rule.floods.at(0).ended_at, now);
}

}  // namespace
}  // namespace headgate::test
