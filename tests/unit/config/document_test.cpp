#include <fmt/format.h>
#include <gmock/gmock.h>

#include "fixtures.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string described(std::string_view yaml) { return describe(*parse_policy(yaml).policy); }

TEST(Document, AnErrorShowsThePlaceTheLineAndTheFix) {
  EXPECT_EQ(report_of([] {
              parse_policy("edge:\n  rules:\n  - name: a\n    limits:\n    - rate: 500\n");
            }),
            "headgate.yaml:5:13: error: rate \"500\" has no period\n"
            "   5 |     - rate: 500\n"
            "     |             ^~~\n"
            "hint: write \"500/s\" for packets or \"500Mbit/s\" for bandwidth");
}

TEST(Document, HowTheFileWasSavedChangesNothing) {
  const std::string want = described("log:\n  level: debug\n");
  ASSERT_NE(want, described(""));
  for (const char* yaml :
       {"\xef\xbb\xbflog:\n  level: debug", "# title\r\nlog:\r\n\r\n  level: debug\r\n",
        "# title\rlog:\r  level: debug\r", "---\nlog: {level: DEBUG}\n...\n",
        "log: {level: debug}\n---\n", R"({"log": {"level": "debug"}})",
        "log: {level: debug, format: ~}\napi:\nedge:\n  deny:\n"})
    EXPECT_EQ(described(yaml), want) << yaml;
}

TEST(Document, ThousandsSurviveBracketsAndBraces) {
  const std::string want = described("tiers: {a: [5/s, 1000000/day]}");
  EXPECT_EQ(described("tiers: {a: [5/s,1,000,000/day]}"), want);
  EXPECT_EQ(described("tiers: {a: [5/s, {rate: 1,000,000 per day}]}"), want);
  const auto policy = parse_policy("bans: {ports: [80,443,444-445]}").policy;
  EXPECT_EQ(policy->bans->ports.size(), 3U);
}

TEST(Document, AliasesAndMergeKeys) {
  EXPECT_EQ(described("tiers:\n  a: [&base {rate: 5/s, per: ip}]\n  b: [{<<: *base, rate: 9/s}]"),
            described("tiers: {a: [{rate: 5/s, per: ip}], b: [{rate: 9/s, per: ip}]}"));
}

TEST(Document, SizeDepthAndAliasesAreBounded) {
  EXPECT_THAT(refusal("#" + std::string(1 << 20, 'x')), HasSubstr("is larger than 1 MiB"));
  EXPECT_THAT(refusal("a: " + std::string(5000, '[')),
              HasSubstr("nested more than 16 levels deep"));
  EXPECT_EQ(refusal("a: &a [*a]"), "1:8: this alias names a value that holds it");
  std::string yaml = "a0: &a0 []\n";
  for (int i = 1; i < 40; ++i) yaml += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(refusal(yaml), HasSubstr("aliases expand the configuration beyond 4 MiB"));
}

TEST(Document, NothingIsIgnoredSilently) {
  EXPECT_EQ(refusal("log: {}\napi: {}\nlog: {}"),
            "3:1: key \"log\" appears twice | merge it with the one on line 1");
  EXPECT_THAT(refusal("log: {}\n---\napi: {}"), HasSubstr("3:1: more follows the end"));
  EXPECT_THAT(refusal("{log: {}}\n, api: {}"), HasSubstr("more follows the end"));
  EXPECT_THAT(refusal("edge: {deny: [!AS1 AS2]}"), HasSubstr("YAML tags are not supported"));
  EXPECT_THAT(refusal(std::string("\xff\xfel\0o\0g\0", 8)), HasSubstr("save it as UTF-8"));
}

TEST(Document, SyntaxErrorsHaveAPlaceAndAHint) {
  EXPECT_THAT(refusal("edge:\n  allow: [192.0.2.1\napi: {}"), HasSubstr("close each [ and {"));
  EXPECT_THAT(refusal("log:\n\tlevel: info\n"), HasSubstr("indent with spaces, not tabs"));
  EXPECT_THAT(refusal("log:\n  level: info\n format: json"), HasSubstr("3:2: not valid YAML"));
}

TEST(Document, NoMessageHoldsASecret) {
  for (const char* yaml :
       {"store: {url: 'redis://me:hunter2@host:0'}",
        "store: {url: 'http://:hunter2@host'}",
        "store:\n  url: me:hunter2@host",
        "store: redis://:hunter2@host",
        "store: {url: 'redis://:hunter2@host', timeot: 1s}",
        "store: {url: 'redis://:hunter2%@h'}",
        "store: {url: 'redis://host?password=hunter2'}",
        "store:\n  password: hunter2",
        "store:\n  password:hunter2: 1",
        "store: {url: redis://:a,hunter2@host}",
        "store: {url: 'redis://:hunter2'}",
        "store:\n  url: redis://me:hunter2\n    @host:0",
        "store:\n  url: 'redis://:hunter2 #@host:0'",
        "store:\n  PASSWD : hunter2",
        "store:\n  timeout: x  # was hunter2",
        "api: {token_file: hunter2}",
        "requirepass hunter2",
        "store: {url: 'redis://h', password_file: a/hunter2+b=}",
        "api: {keys: {hunter2: pro}}",
        "api: {allow: [correct-horse-hunter2]}",
        "tiers: {pro: [sk_hunter2Xy9]}",
        "hunter2",
        "api: {default_tier: sk-hunter2Xy9}",
        "hunter2,pro\nb: 1",
        "log: {sk_hunter2Xy9: 1}",
        "api:\n  token: hunter2",
        "store:\n  url: 'redis://:hunter2@host' x",
        "api: {tls: {key: k, certificate: '-----BEGIN PRIVATE KEY----- hunter2'}}"}) {
    const std::string report = report_of([&] { parse_policy(yaml); });
    EXPECT_THAT(report, HasSubstr("error: ")) << yaml;
    EXPECT_THAT(report, Not(HasSubstr("hunter2"))) << yaml;
  }
}

TEST(Document, NamesPathsAndRatesAreNotTakenForSecrets) {
  const std::string yaml =
      "edge: {interfaces: [enp0s31f6], networks: [GeoLite2-ASN.mmdb], per_source_limit: 50Mbit/s}";
  EXPECT_THAT(report_of([&] { parse_policy(yaml); }), HasSubstr(yaml));
}

TEST(Document, ControlCharactersDoNotReachTheTerminal) {
  EXPECT_THAT(report_of([] { parse_policy("\x1b[2Jlog: {}"); }), Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace headgate::test
