// Who is served by a shared limit that is spent, with the daemon's search in the loop.
#include <map>
#include <random>

#include "datapath/fixture.hpp"
#include "edge/patterns/limit_floods.hpp"

namespace headgate::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Senders of one kind, who send at random times.
struct Crowd {
  std::string name;
  int per_s = 0;
  std::string prefix;
  std::uint32_t sources = 0;  // 0 for a new one each time
  std::uint8_t ttl = 0;       // 0 for those of real users
  std::size_t frame_bytes = 0;
};

const Crowd kRegulars{"regulars", 100, "10.0.0.0/8", 20};
const Crowd kNewcomers{"newcomers", 100, "10.0.0.0/8"};
const Crowd kPlainFlood{"flood", 8000, "10.0.0.0/8"};
const Crowd kShapedFlood{"flood", 8000, "10.0.0.0/8", 0, 241, 375};

class DropOrderTest : public Offline {
 protected:
  void limit(const std::string& limits, const std::string& floods = "on") {
    load("edge: {floods: " + floods + ", rules: [{name: game, limits: [" + limits + "]}]}");
    shadow_ = floods == "shadow";
  }

  // The share of each crowd's packets that pass.
  std::map<std::string, double> play(std::chrono::milliseconds span,
                                     const std::vector<Crowd>& crowds) {
    int per_s = 0;
    for (const Crowd& crowd : crowds) per_s += crowd.per_s;
    std::map<std::string, double> sent;
    std::map<std::string, double> served;
    passed_in_all = 0;
    for (const auto end = now + span; now < end;) {
      at(now += std::chrono::nanoseconds(random_() % (2'000'000'000 / per_s)));
      auto crowd = crowds.begin();
      for (auto draw = static_cast<int>(random_() % per_s); (draw -= crowd->per_s) >= 0;) ++crowd;
      const int count = passed(packet_of(*crowd), 1);
      ++sent[crowd->name];
      served[crowd->name] += count;
      passed_in_all += count;
      if (now >= search_at_ && has_daemon) search();
    }
    for (auto& [name, count] : served) count /= sent[name];
    return served;
  }

  std::chrono::nanoseconds now = 1h;
  bool has_daemon = true;
  int passed_in_all = 0;
  std::vector<std::string> patterns;

 private:
  Packet packet_of(const Crowd& crowd) {
    const Range range = parse_prefix(crowd.prefix).value().range();
    // An odd factor maps distinct numbers to distinct addresses; random ones would repeat.
    const std::uint64_t who =
        (crowd.sources == 0 ? ++last_new_source_ : 1 + random_() % crowd.sources) *
        0x9e3779b97f4a7c15;
    return {.source = {range.first.bits |
                       ((Uint128{who} << 64 | who) & (range.first.bits ^ range.last.bits))},
            .port = 4433,
            .hop_limit = crowd.ttl != 0 ? crowd.ttl : static_cast<std::uint8_t>(45 + who % 15),
            .frame_bytes = crowd.frame_bytes != 0 ? crowd.frame_bytes : 80 + random_() % 400};
  }

  void search() {
    search_at_ = now + 250ms;
    const PatternUpdate update = floods_.observe(offline->take_samples(), Instant(), shadow_);
    offline->set_patterns(update.rules);
    patterns.clear();
    for (const Flood& flood : update.floods)
      for (const FloodPattern& pattern : flood.patterns)
        if (pattern.current) patterns.push_back(pattern.description);
  }

  std::mt19937_64 random_{1};
  std::uint64_t last_new_source_ = 1 << 20;  // above every crowd's own
  LimitFloods floods_;
  std::chrono::nanoseconds search_at_{};
  bool shadow_ = false;
};

constexpr const char* kHostLimit = "{per: host, rate: 400/s}";

TEST_F(DropOrderTest, APatternTakesOnlyWhatTheOthersLeave) {
  limit(kHostLimit);
  play(3s, {kRegulars});
  play(1s, {kRegulars, kNewcomers, kShapedFlood});
  const auto served = play(2s, {kRegulars, kNewcomers, kShapedFlood});
  EXPECT_THAT(patterns, ElementsAre("ttl 241, length 361"));
  EXPECT_EQ(served.at("regulars"), 1);
  EXPECT_EQ(served.at("newcomers"), 1);
  EXPECT_NEAR(passed_in_all, 800, 20);

  // With room for all, it drops nothing; and then it lapses.
  const Crowd trickle{"flood", 200, "10.0.0.0/8", 0, 241, 375};
  play(500ms, {kRegulars, trickle});
  EXPECT_EQ(play(5s, {kRegulars, trickle}).at("flood"), 1);
  EXPECT_THAT(patterns, IsEmpty());
}

TEST_F(DropOrderTest, APatternOutlastsAReloadAndTheDaemonButNotItsFlood) {
  limit(kHostLimit);
  play(3s, {kRegulars});
  play(1s, {kRegulars, kShapedFlood});
  has_daemon = false;
  limit("{per: ip, rate: 50/s}, {per: host, rate: 400/s}");
  const Crowd slower{"flood", 1500, "10.0.0.0/8", 0, 241, 375};
  play(5s, {slower});
  EXPECT_EQ(play(1s, {kNewcomers, slower}).at("newcomers"), 1);
  play(5s, {kRegulars});
  play(1s, {slower});
  EXPECT_LT(play(1s, {kNewcomers, slower}).at("newcomers"), 0.5);
}

TEST_F(DropOrderTest, AFloodInTheNameOfKnownSourcesStillComesLast) {
  limit(kHostLimit);
  play(3s, {kRegulars});
  const Crowd forged{"flood", 8000, "10.0.0.0/8", 20, 241, 375};
  play(1s, {kRegulars, kNewcomers, forged});
  const auto served = play(1s, {kRegulars, kNewcomers, forged});
  EXPECT_EQ(served.at("regulars"), 1);
  EXPECT_GE(served.at("newcomers"), 0.99);
}

TEST_F(DropOrderTest, APatternMayBeOfIpv6OrOfAnOrigin) {
  folder.write("networks.csv",
               "network,country_code,asn,as_name\n"
               "2001:db8::/32,DE,AS64500,One\n"
               "3fff::/20,FR,AS64500,One\n"
               "2001:2::/48,DE,AS64501,Two\n");
  limit(kHostLimit);
  const Crowd regulars{"regulars", 100, "2001:2::/48", 20};
  const std::vector<Crowd> all{regulars,
                               {"newcomers", 100, "2001:2::/48"},
                               {"flood", 4000, "2001:db8::/32"},
                               {"flood", 4000, "3fff::/20"}};
  play(3s, {regulars});
  play(1s, all);
  EXPECT_EQ(play(1s, all).at("newcomers"), 1);
  EXPECT_THAT(patterns, testing::Contains(HasSubstr("AS64500")));
}

TEST_F(DropOrderTest, WithNoPatternEarlierSourcesComeFirstAtEverySharedLimit) {
  folder.write("networks.csv", "network,country_code,asn,as_name\n10.0.0.0/8,DE,AS64500,One\n");
  for (const std::string per : {"subnet", "asn", "country", "host"}) {
    offline.reset();
    limit("{per: " + per + ", rate: 400/s}");
    const Crowd regulars{"regulars", 100, "10.0.0.0/25", 20};
    const Crowd flood{"flood", 4000, per == "subnet" ? "10.0.0.128/25" : "10.0.0.0/8"};
    has_daemon = false;
    play(3s, {regulars});
    play(500ms, {regulars, flood});
    EXPECT_EQ(play(1s, {regulars, flood}).at("regulars"), 1) << per;
    EXPECT_NEAR(passed_in_all, 400, 10) << per;
  }
}

TEST_F(DropOrderTest, AFloodNeitherEarnsTheStandingNorTakesItAway) {
  limit("{per: ip, rate: 100/s}, {per: host, rate: 400/s}");
  has_daemon = false;
  play(3s, {kRegulars});
  const Crowd bots{"bots", 1000, "172.16.0.0/12", 50};
  play(100ms, {{"flood", 3'000'000, "0.0.0.0/1"}});
  // Longer than a silent source is remembered.
  const auto served =
      play(6min, {{"regulars", 20, "10.0.0.0/8", 20}, {"bots", 450, "172.16.0.0/12", 50}});
  EXPECT_GE(served.at("regulars"), 0.999);
  const auto later = play(2s, {kRegulars, bots, kPlainFlood});
  EXPECT_EQ(later.at("regulars"), 1);
  EXPECT_LT(later.at("bots"), 0.1);
}

TEST_F(DropOrderTest, AKnownSourceIsHeldToItsOwnLimitAndIsForgottenWhenSilent) {
  limit("{per: ip, rate: 20/s}, {per: host, rate: 400/s}");
  has_daemon = false;
  play(3s, {kRegulars});
  const Crowd greedy{"greedy", 1000, "10.0.0.0/8", 1};
  play(1s, {greedy, kPlainFlood});
  EXPECT_NEAR(play(1s, {greedy, kPlainFlood}).at("greedy"), 0.02, 0.004);
  now += 6min;
  play(500ms, {kPlainFlood});
  EXPECT_LT(play(1s, {kRegulars, kPlainFlood}).at("regulars"), 0.2);
}

TEST_F(DropOrderTest, OffAndShadowDropAtRandom) {
  for (const std::string mode : {"off", "shadow"}) {
    offline.reset();
    limit(kHostLimit, mode);
    play(3s, {kRegulars});
    play(500ms, {kRegulars, kShapedFlood});
    EXPECT_LT(play(1s, {kRegulars, kShapedFlood}).at("regulars"), 0.2) << mode;
    EXPECT_EQ(patterns.size(), mode == "shadow" ? 1 : 0);
  }
}

// As many packets pass as before, the regulars lose none, and the newcomers share the rest evenly
// whatever their packets look like. That rest is all that they lose by.
TEST_F(DropOrderTest, ASurgeOfRealUsersLeavesNoKindOfUserBehind) {
  const std::vector<Crowd> surge{{"regulars", 20, "10.0.0.0/8", 10},
                                 {"alike", 600, "10.0.0.0/8", 100'000},
                                 {"far away", 600, "172.16.0.0/12", 100'000, 110}};
  std::map<std::string, std::map<std::string, double>> served;
  std::map<std::string, int> in_all;
  for (const std::string mode : {"off", "on"}) {
    offline.reset();
    limit(kHostLimit, mode);
    play(6s, {surge.front()});
    served[mode] = play(15s, surge);
    in_all[mode] = passed_in_all;
    EXPECT_THAT(patterns, IsEmpty());
  }
  EXPECT_NEAR(in_all["on"], in_all["off"], 50);  // the reserve
  EXPECT_GE(served["on"]["regulars"], 0.99);
  for (const char* name : {"alike", "far away"})
    EXPECT_GE(served["on"][name], 0.93 * served["off"][name]) << name;
}

TEST_F(DropOrderTest, AFullBucketGivesItsWholeBurstToAnyone) {
  limit(kHostLimit);
  play(3s, {kRegulars});
  play(1s, {kRegulars, kShapedFlood});
  at(now + 1s);
  EXPECT_EQ(passed({.hop_limit = 241, .frame_bytes = 375}, 500), 400);
}

using EarlyDrop = DropOrderTest;

TEST_F(EarlyDrop, ALargeFloodIsRefusedBeforeItsSourcesAreCharged) {
  for (const std::string mode : {"off", "on"}) {
    offline.reset();
    limit("{per: ip, rate: 1/min}, {per: host, rate: 1000/s, burst: 100}", mode);
    has_daemon = false;
    play(100ms, {{"flood", 1'000'000, "0.0.0.0/1"}});
    EXPECT_NEAR(passed_in_all, 200, 2);
    EXPECT_LT(offline->stats().source_slots_in_use, 15'000) << mode;
    EXPECT_EQ(count_in(offline->stats(), "game", "ip").packets, 0);
  }
}

TEST_F(EarlyDrop, HeavySendersAreStillStoppedByTheirOwnLimits) {
  limit("{per: ip, rate: 10/s, burst: 1}, {per: host, rate: 10000/s, burst: 100}", "off");
  has_daemon = false;
  play(20ms, {{"flood", 1'000'000, "0.0.0.0/1"}});
  const std::vector<Crowd> all{{"bots", 500'000, "172.16.0.0/12", 1000},
                               {"newcomers", 10'000, "10.0.0.0/8"}};
  play(200ms, all);
  EXPECT_GE(play(200ms, all).at("newcomers"), 0.4);
}

}  // namespace
}  // namespace headgate::test
