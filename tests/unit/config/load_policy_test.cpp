#include <gmock/gmock.h>

#include "fixtures.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Loader, TheShippedFileIsTheBuiltInDefault) {
  EXPECT_EQ(describe(*load_policy({.path = source_dir() / "packaging/headgate.yaml"}).policy),
            describe(*load_policy({}).policy));
}

TEST(Loader, TheDefaultAttachesNothingAndLimitsOnlyNewWebConnections) {
  const auto policy = load_policy({}).policy;
  EXPECT_FALSE(policy->edge.configured);
  ASSERT_EQ(policy->edge.rules.size(), 1U);
  const EdgeRule& rule = policy->edge.rules[0];
  EXPECT_TRUE(rule.syn);
  EXPECT_THAT(rule.ports, ElementsAre(testing::FieldsAre(80, 80), testing::FieldsAre(443, 443)));
  EXPECT_EQ(to_string(policy->api.listen.at(0)), "127.0.0.1:7429");
  EXPECT_FALSE(policy->bans);
}

TEST(Loader, InterfacesOnTheCommandLineReplaceTheFiles) {
  const PolicyFiles files{{"/h.yaml", "edge: {interfaces: [eth0]}"}};
  EXPECT_THAT(load_policy({"/h.yaml", {"a", "b", "a"}}, files).policy->edge.interfaces,
              ElementsAre("a", "b"));
  EXPECT_THAT(load_policy({"/h.yaml", {}}, files).policy->edge.interfaces, ElementsAre("eth0"));
}

TEST(Loader, ReadsTheEdge) {
  const auto policy = parse_policy(R"(
edge:
  mode: generic
  on_exit: detach
  max_sources: 50k
  networks: [./asn.mmdb, /data/country.csv]
  deny: [203.0.113.0/24, AS64500, "country:AQ", "file:drop.txt"]
  promotion: {for: 5min, addresses_per_caller: 3}
  rules:
    - {name: a, from: ["tier:pro", proxies], syn: true, ports: 8000-8099, limits: unlimited}
    - {name: b, protocol: udp, source_ports: [53], limits: [{rate: 50Mbit/s, burst: 2MB}]}
)",
                                   "/etc/h")
                          .policy;
  const EdgePolicy& edge = policy->edge;
  EXPECT_TRUE(edge.configured && edge.detach_on_exit);
  EXPECT_EQ(edge.mode, AttachMode::kGeneric);
  EXPECT_EQ(edge.max_sources, 50'000U);
  EXPECT_THAT(edge.networks, ElementsAre("/etc/h/asn.mmdb", "/data/country.csv"));
  EXPECT_THAT(edge.deny.files, ElementsAre(testing::Field(&ListFile::path, "/etc/h/drop.txt")));
  EXPECT_EQ(to_string(edge.deny.entries.at(1).where), "headgate.yaml:7:26");
  EXPECT_THAT(edge.promotion, testing::FieldsAre(5min, 3));
  const EdgeRule& first = edge.rules.at(0);
  EXPECT_TRUE(first.from.proxies && first.limits.empty());
  EXPECT_THAT(first.from.tiers, ElementsAre("pro"));
  EXPECT_EQ(first.protocol, Protocol::kTcp);
  EXPECT_THAT(first.ports, ElementsAre(testing::FieldsAre(8000, 8099)));
  const EdgeLimit& bytes = edge.rules.at(1).limits.at(0);
  EXPECT_EQ(bytes.unit, EdgeUnit::kBytes);
  EXPECT_EQ(bytes.count, 6'250'000U);
  EXPECT_EQ(bytes.burst, 2'000'000U);
}

TEST(Loader, ReadsTiersRoutesAndTheSmallSections) {
  const auto policy = parse_policy(R"(
tiers:
  free: {limits: [{concurrent: 20, timeout: 30s}], slow_down: {above: 80%, max: 2s}}
  internal: {limits: unlimited}
routes:
  - {name: health, path: /healthz, exempt: true}
  - {name: chat, methods: [post], action: chat, cost: 5, tier_limits: false}
bans: {after: 7/h, durations: [5s, 1day], ports: all}
anomalies: {factor: 2.5, at_least: 9/s}
log: {level: warning, format: json}
)")
                          .policy;
  const Tier& free = policy->tiers.at("free");
  ASSERT_EQ(free.limits.size(), 1U);
  EXPECT_EQ(free.limits[0].algorithm, Algorithm::kConcurrency);
  EXPECT_EQ(free.limits[0].burst, 20);
  EXPECT_EQ(free.limits[0].period.length, 30s);
  EXPECT_THAT(*free.slow_down, testing::FieldsAre(0.8, 2s));
  EXPECT_TRUE(policy->tiers.at("internal").unlimited);
  EXPECT_EQ(policy->tiers.size(), 5U);
  EXPECT_TRUE(policy->routes.at(0).exempt);
  EXPECT_THAT(policy->routes.at(1),
              testing::FieldsAre("chat", ElementsAre("POST"), testing::IsEmpty(), "", "chat", false,
                                 false, 5, testing::IsEmpty()));
  EXPECT_EQ(policy->bans->after.count, 7);
  EXPECT_THAT(policy->bans->durations, ElementsAre(5s, 24h));
  EXPECT_TRUE(policy->bans->ports.empty());
  EXPECT_THAT(policy->anomalies, testing::FieldsAre(2.5, 9, 1s));
  EXPECT_THAT(policy->log, testing::FieldsAre("warn", true));
}

TEST(Loader, OnlyListenersThatOthersCanReachNeedAToken) {
  const auto policy = parse_policy(R"(
api:
  listen: [localhost:1, 127.9.9.9:2, "[::1]:3", "unix:api.sock"]
  metrics_listen: 0.0.0.0:4
)",
                                   "/run")
                          .policy;
  std::vector<std::string> listeners;
  for (const auto& listener : policy->api.listen) listeners.push_back(to_string(listener));
  EXPECT_THAT(listeners,
              ElementsAre("127.0.0.1:1", "127.9.9.9:2", "[::1]:3", "unix:/run/api.sock"));
  EXPECT_THAT(refusal("api: {grpc_listen: '[::]:1'}"), HasSubstr("needs a token"));
  EXPECT_EQ(parse_policy("api: {listen: 0.0.0.0:1, token_file: none}").policy->api.token, "");
  for (const std::string bad : {"7429", ":7429", "::1:7429", "example.org:1", "127.0.0.1:65536"})
    EXPECT_THAT(refusal("api: {listen: '" + bad + "'}"), HasSubstr("not an address to listen on"));
}

TEST(Loader, ReadsRedisUrls) {
  using Topology = RedisPolicy::Topology;
  const std::pair<std::string, RedisPolicy> cases[] = {
      {"redis://db", {.hosts = {{"db", 6379}}}},
      {"rediss://me:p%40:/s+@[::1]:7/2",
       {.hosts = {{"::1", 7}}, .database = 2, .user = "me", .password = "p@:/s+", .tls = true}},
      {"redis+cluster://a:1, b",
       {.topology = Topology::kCluster, .hosts = {{"a", 1}, {"b", 6379}}}},
      {"valkeys+sentinel://:p@a,b:2/main/1",
       {.topology = Topology::kSentinel,
        .hosts = {{"a", 26379}, {"b", 2}},
        .primary_name = "main",
        .database = 1,
        .password = "p",
        .tls = true}}};
  for (const auto& [url, want] : cases)
    EXPECT_TRUE(parse_policy("store: {url: '" + url + "'}").policy->store.redis == want) << url;
}

TEST(Loader, TheRecordedFilesGiveTheSamePolicyOnceTheOriginalsAreGone) {
  const TlsIdentity identity = make_tls_identity();
  PolicySource source;
  LoadedPolicy first;
  {
    const Scratch scratch;
    scratch.write("proxies.txt", "# CDN\r\n198.51.100.0/24\r\n");
    scratch.write("token", "\xef\xbb\xbfsesame\r\n");
    scratch.write("password", "open up\n");
    scratch.write("crt", identity.certificate_pem);
    scratch.write("key", identity.key_pem);
    source.path = scratch.write("h.yaml", R"(
clients: {proxies: [10.0.0.0/8, "file:proxies.txt"]}
api: {token_file: token, tls: {certificate: crt, key: key}}
store: {url: "rediss://db", password_file: password, ca_file: crt}
)");
    first = load_policy(source);
  }
  const auto policy = load_policy(source, first.files).policy;
  EXPECT_EQ(describe(*policy), describe(*first.policy));
  EXPECT_TRUE(policy->clients.proxies.contains(*parse_address("198.51.100.7")));
  EXPECT_EQ(policy->api.token, "sesame");
  EXPECT_EQ(policy->api.tls->key_pem, identity.key_pem);
  EXPECT_EQ(policy->store.redis->password, "open up");
  EXPECT_EQ(policy->store.redis->ca_pem, identity.certificate_pem);
}

TEST(Loader, AFileThatIsMissingOrWrongIsNamed) {
  const Scratch scratch;
  scratch.write("empty", "\n");
  scratch.write("list", "192.0.2.1\nAS5\n");
  scratch.write("huge", std::string((1 << 20) + 1, 'x'));
  scratch.write("crt", make_tls_identity().certificate_pem);
  scratch.write("key", make_tls_identity().key_pem);
  const std::string folder = scratch.path().string();
  const std::pair<std::string, std::string> cases[] = {
      {"api: {token_file: gone}", "1:19: cannot read " + folder + "/gone: No such file"},
      {"api: {token_file: .}", "Is a directory"},
      {"api: {token_file: empty}", R"(1:19: "empty" is empty)"},
      {"api: {token_file: list}", R"("list" is not one line of text)"},
      {"api: {token_file: huge}", "is larger than 1 MiB"},
      {"api: {allow: ['file:list']}", R"(2: allow takes addresses, not "AS5")"},
      {"api: {tls: {certificate: key, key: key}}", R"("key" holds no certificate)"},
      {"api: {tls: {certificate: crt, key: crt}}", R"("crt" holds no private key)"},
      {"api: {tls: {certificate: crt, key: key}}", R"("key" is not the key of "crt")"},
      {"store: {url: 'redis://db', ca_file: crt}", "the URL has no TLS"}};
  for (const auto& [yaml, want] : cases) EXPECT_THAT(refusal(yaml, folder), HasSubstr(want));
  EXPECT_EQ(report_of([&] { load_policy({.path = folder + "/h.yaml"}); }),
            "error: cannot read " + folder + "/h.yaml: No such file or directory");
}

}  // namespace
}  // namespace headgate::test
