// Random policies, packets and times, against a model that is written to be obviously right.
#include <map>
#include <random>
#include <set>

#include "config/keywords.hpp"
#include "datapath/fixture.hpp"

namespace headgate::test {
namespace {

using std::chrono::nanoseconds;

// Lists are searched entry by entry, and a bucket is a level of tokens with the time of that level.
class ReferenceModel {
 public:
  ReferenceModel(const Policy& policy, const std::vector<PrefixState>& prefix_states)
      : policy_(policy),
        prefix_states_(prefix_states),
        networks_(load_networks(policy.edge.networks)) {}

  FrameOutcome judge(const Packet& packet, std::size_t bytes, nanoseconds now) {
    now_ = now;
    if (lists(policy_.edge.allow, packet.source)) return {false, "allow"};
    if (lists(policy_.edge.deny, packet.source)) return {true, "deny"};
    const bool proxy = policy_.clients.proxies.contains(packet.source);
    if (!proxy && is_banned(packet)) return {true, "ban"};
    for (const EdgeRule& rule : policy_.edge.rules) {
      if (!matches(rule, packet)) continue;
      FrameOutcome outcome{false, "within_limit", &rule};
      for (const EdgeLimit& limit : rule.limits) {
        if ((proxy && limit.per != EdgePer::kHost) || admits(limit, packet.source, bytes)) continue;
        if (!limit.shadow) return {true, config::keyword(limit.per), &rule, outcome.shadowed};
        outcome.shadowed |= 1U << static_cast<int>(limit.per);
      }
      return outcome;
    }
    return {false, "no_rule"};
  }

 private:
  struct Bucket {
    Uint128 spent = 0;  // tokens, times the period in nanoseconds
    nanoseconds at{};
  };

  [[nodiscard]] bool running(Instant until) const { return until.time_since_epoch() > now_; }

  [[nodiscard]] bool lists(const SourceList& list, Address source) const {
    const Origin origin = networks_.lookup(source);
    for (const auto& written : list.entries) {
      const auto* range = std::get_if<Range>(&written.entry);
      const auto* asn = std::get_if<Asn>(&written.entry);
      const auto* country = std::get_if<Country>(&written.entry);
      if ((range != nullptr && range->first <= source && source <= range->last) ||
          (asn != nullptr && asn->number == origin.asn) ||
          (country != nullptr && *country == origin.country))
        return true;
    }
    for (const PrefixState& prefix_state : prefix_states_)
      for (const Promotion& promotion : prefix_state.promotions)
        if (prefix_state.prefix.contains(source) && running(promotion.expires_at) &&
            std::ranges::count(list.tiers, promotion.tier) != 0)
          return true;
    return list.proxies && policy_.clients.proxies.contains(source);
  }

  static bool has_ports(const Packet& packet) {
    return packet.protocol == kTcp || packet.protocol == kUdp;
  }

  [[nodiscard]] bool is_banned(const Packet& packet) const {
    const bool to_ban_ports = has_ports(packet) && packet.fragment_offset == 0 &&
                              (packet.port == 80 || packet.port == 443);
    for (const PrefixState& prefix_state : prefix_states_)
      for (const Ban& ban : prefix_state.bans)
        if (prefix_state.prefix.contains(packet.source) && running(*ban.expires_at) &&
            (ban.scope == BanScope::kEverything ||
             (ban.scope == BanScope::kBanPorts && to_ban_ports)))
          return true;
    return false;
  }

  [[nodiscard]] bool matches(const EdgeRule& rule, const Packet& packet) const {
    if (!rule.from.empty() && !lists(rule.from, packet.source)) return false;
    const Protocol protocol = packet.protocol == kTcp   ? Protocol::kTcp
                              : packet.protocol == kUdp ? Protocol::kUdp
                              : packet.protocol == kGre ? Protocol::kAny
                                                        : Protocol::kIcmp;
    if (rule.protocol != Protocol::kAny && rule.protocol != protocol) return false;
    if (!has_ports(packet)) return rule.ports.empty() && rule.source_ports.empty();
    if (packet.fragment_offset != 0) return !rule.syn;
    const auto within = [](const std::vector<PortRange>& ranges, std::uint16_t port) {
      return ranges.empty() || std::ranges::any_of(ranges, [&](const PortRange& range) {
               return range.first <= port && port <= range.last;
             });
    };
    return (!rule.syn || packet.tcp_flags == kSyn) && within(rule.ports, packet.port) &&
           within(rule.source_ports, packet.source_port);
  }

  // Empty if the limit does not apply.
  [[nodiscard]] std::string owner_of(EdgePer per, Address source) const {
    const Origin origin = networks_.lookup(source);
    switch (per) {
      case EdgePer::kIp:
        return to_string(client_prefix(source, policy_.clients.ipv6_prefix));
      case EdgePer::kSubnet:
        return to_string(Prefix::containing(source, source.is_ipv4() ? 120 : 48));
      case EdgePer::kAsn:
        return origin.asn == 0 ? "" : std::to_string(origin.asn);
      case EdgePer::kCountry:
        return origin.country == Country{} ? "" : std::string(origin.country.data(), 2);
      default:
        return "host";
    }
  }

  bool admits(const EdgeLimit& limit, Address source, std::size_t bytes) {
    const std::string owner = owner_of(limit.per, source);
    if (owner.empty()) return true;
    const auto token = static_cast<Uint128>(nanoseconds(limit.period).count());
    Bucket& bucket = buckets_[{&limit, owner}];
    bucket.spent -= std::min(bucket.spent, Uint128{limit.count} * (now_ - bucket.at).count());
    bucket.at = now_;
    const Uint128 cost = token * (limit.unit == EdgeUnit::kBytes ? bytes : 1);
    if (bucket.spent + cost > token * limit.burst) return false;
    bucket.spent += cost;
    return true;
  }

  const Policy& policy_;
  const std::vector<PrefixState>& prefix_states_;
  NetworkTable networks_;
  std::map<std::pair<const EdgeLimit*, std::string>, Bucket> buckets_;
  nanoseconds now_{};
};

class RandomWorld {
 public:
  explicit RandomWorld(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  Address address() {
    const Address base =
        ip(pick({"192.0.2.0", "198.51.100.124", "203.0.113.252", "2001:db8:a::", "2001:db8:b::"}));
    return {base.bits + below(8) + (base.is_ipv4() ? 0 : Uint128{below(3)} << pick({64, 80}))};
  }

  Prefix prefix() {
    const Address inside = address();
    return Prefix::containing(
        inside, inside.is_ipv4() ? pick({120, 126, 127, 128, 128}) : pick({48, 64, 64, 126, 128}));
  }

  std::string policy() {
    std::string rules;
    for (std::size_t i = 0, count = pick({1, 3, 8, 64}); i < count; ++i) rules += rule(i);
    return "clients: {proxies: [\"" + to_string(prefix()) +
           "\"], ipv6_prefix: " + pick({"56", "64", "128"}) +
           "}\nedge: {floods: off, max_sources: 20000, allow: [" + sources(below(2)) +
           "], deny: [" + sources(below(3)) + "], rules: [" + rules + "]}";
  }

  std::vector<PrefixState> prefix_states() {
    std::map<Prefix, PrefixState> chosen;
    for (int i = 0; i < 8; ++i) {
      const std::string target = to_string(prefix());
      const Micros until = 1ms * below(20'000);
      const PrefixState prefix_state =
          i % 2 == 0 ? promoted(target, pick({"pro", "free"}), until)
                     : banned(target, until / 4, static_cast<BanScope>(below(3)));
      chosen[prefix_state.prefix] = prefix_state;
    }
    std::vector<PrefixState> result;
    result.reserve(chosen.size());
    for (const auto& [target, prefix_state] : chosen) result.push_back(prefix_state);
    return result;
  }

  Packet packet() {
    Packet packet{.source = address()};
    packet.protocol = pick({kTcp, kTcp, kUdp, packet.source.is_ipv4() ? kIcmp : kIcmp6, kGre});
    packet.port = pick<std::uint16_t>({22, 80, 443, 7999, 8000, 8099, 65535});
    packet.source_port = pick<std::uint16_t>({53, 40'000});
    packet.tcp_flags = pick<std::uint8_t>({kSyn, kSyn, kAck, kSyn | kAck});
    packet.vlan_tags = pick({0, 0, 1, 2});
    packet.option_words = pick({0, 0, 2});
    packet.extensions.resize(pick({0, 0, 1, 3}), kDestinationOptions);
    packet.fragment = below(8) == 0;
    packet.fragment_offset = packet.fragment ? pick<std::uint16_t>({0, 100}) : 0;
    packet.frame_bytes = pick({0, 500, 1514, 9000});
    return packet;
  }

 private:
  std::string sources(std::size_t count) {
    std::string text;
    for (; count > 0; --count) {
      text += '"';
      text += below(4) != 0 ? to_string(prefix()) : pick({"AS64501", "AS64502", "country:AQ"});
      text += "\",";
    }
    return text;
  }

  // Each rate earns a token in a whole number of ticks, so the two must agree to the nanosecond.
  std::string limit() {
    const std::string rate =
        pick({"0/s", "1/s", "5/s, burst: 2", "40/s, burst: 7", "3/min", "1/3s, burst: 4",
              "80kbit/s, burst: 10000B", "4Mbit/s, burst: 9000B"});
    return "{rate: " + rate + ", per: " + pick({"ip", "ip", "subnet", "asn", "country", "host"}) +
           (below(5) == 0 ? ", shadow: true}," : "},");
  }

  std::string rule(std::size_t number) {
    std::string text = "{name: r" + std::to_string(number) + ", ";
    if (below(3) != 0)
      text += "from: [" + sources(1 + below(3)) + pick({"", "", "proxies", "\"tier:pro\""}) + "], ";
    text += pick({"", "", "protocol: icmp, ", "protocol: tcp, ", "syn: true, ports: [80, 443], ",
                  "ports: [8000-8099, 65535], ", "protocol: udp, source_ports: [53], "});
    text += "limits: [";
    for (int count = pick({1, 1, 2, 3, 8}); count > 0; --count) text += limit();
    return text + "]},";
  }

  std::mt19937 random_;
};

using Model = Offline;

TEST_F(Model, AgreesVerdictForVerdict) {
  std::set<std::string_view> reasons;
  for (unsigned seed = 1; seed <= 24; ++seed) {
    RandomWorld world(seed);
    const std::string yaml = world.policy();
    SCOPED_TRACE(yaml);
    const auto built = plan(yaml);
    const auto prefix_states = world.prefix_states();
    offline.emplace(*built);
    offline->replace_prefix_states(prefix_states);
    ReferenceModel model(built->policy(), prefix_states);

    nanoseconds now{};
    for (int step = 0; step < 3000; ++step) {
      now += world.pick<nanoseconds>({0ns, 0ns, 1ns, 1ms, 25ms - 1ns, 25ms});
      at(now);
      // A larger table makes every bucket move, which must change no verdict.
      if (step == 1500 && seed % 3 == 0) {
        load(std::string(yaml).replace(yaml.find("20000"), 1, "3"));
        offline->maintain();
      }
      const Packet packet = world.packet();
      const Frame frame = build(packet);
      const FrameOutcome want = model.judge(packet, frame.size(), now);
      const FrameOutcome got = offline->run(frame);
      ASSERT_EQ(describe(got), describe(want)) << "seed " << seed << ", step " << step;
      ASSERT_EQ(got.shadowed, want.shadowed) << "seed " << seed << ", step " << step;
      reasons.insert(got.reason);
    }
  }
  EXPECT_THAT(reasons,
              testing::UnorderedElementsAre("within_limit", "no_rule", "allow", "deny", "ban", "ip",
                                            "subnet", "asn", "country", "host"));
}

}  // namespace
}  // namespace headgate::test
