#include <fmt/format.h>
#include <gmock/gmock.h>

#include "fixtures.hpp"

namespace headgate::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// For a shadow entry with the first conditions, then an enforcing one with the second.
Warnings shadow_warnings(std::string_view list, std::string_view first, std::string_view second) {
  return parse_policy(fmt::format("{}\n  - {{name: a, {}, limits: [{{rate: 1/s, shadow: true}}]}}\n"
                                  "  - {{name: b, {}, limits: [1/s]}}",
                                  list, first, second))
      .warnings;
}

TEST(Warnings, AShadowRuleThatHidesAnEnforcingOne) {
  const std::string_view rules = "edge:\n  rules:";
  EXPECT_THAT(shadow_warnings(rules, "ports: [400-500]", "ports: [80, 443], syn: true"),
              ElementsAre("headgate.yaml:3:5: rule \"a\" has only shadow limits and hides rule "
                          "\"b\": what matches both is not limited by either"));
  EXPECT_THAT(shadow_warnings(rules, "ports: [22]", "ports: [80]"), IsEmpty());
  EXPECT_THAT(shadow_warnings(rules, "protocol: udp", "syn: true"), IsEmpty());
  EXPECT_THAT(shadow_warnings(rules, "from: [192.0.2.0/25]", "from: [192.0.2.128/25]"), IsEmpty());
}

TEST(Warnings, AShadowRouteThatHidesAnEnforcingOne) {
  const auto hides = [](std::string_view first, std::string_view second) {
    return !shadow_warnings("routes:", first, second).empty();
  };
  EXPECT_TRUE(hides("path: /a/*", "path: /A/b"));
  EXPECT_TRUE(hides("path: /a/b", "path: '/a/:id'"));
  EXPECT_TRUE(hides("methods: [GET]", "methods: [HEAD], path: /a"));
  EXPECT_TRUE(hides("action: x", "action: x"));
  EXPECT_FALSE(hides("path: /a/*", "path: /b/*"));
  EXPECT_FALSE(hides("path: /a", "path: /a/b"));
  EXPECT_FALSE(hides("methods: [GET]", "methods: [POST]"));
  EXPECT_FALSE(hides("action: x", "action: y"));
  EXPECT_FALSE(hides("path: /a", "action: y"));
}

TEST(Warnings, AnEntryThatNeverApplies) {
  EXPECT_THAT(parse_policy("routes:\n- {name: a, path: /v1/*}\n- {name: b, path: /v1/x}").warnings,
              ElementsAre("headgate.yaml:3:3: route \"b\" never applies, because route \"a\" "
                          "matches first"));
  EXPECT_THAT(parse_policy("routes:\n- {name: b, path: /v1/x}\n- {name: a, path: /v1/*}").warnings,
              IsEmpty());
}

TEST(Warnings, MissingNetworkDataMattersOnlyWithAnEdge) {
  const PolicyFiles no_database;
  EXPECT_THAT(load_policy({}, no_database).warnings, IsEmpty());
  EXPECT_THAT(load_policy({.interfaces = {"eth0"}}, no_database).warnings,
              ElementsAre("the default ASN limit is off, since there is no data on ASNs: install "
                          "libloc-database, or name a file in edge.networks"));
  EXPECT_THAT(parse_policy("edge: {networks: [], deny: [AS1], rules: []}").warnings,
              ElementsAre(HasSubstr("1:29: \"AS1\" matches nothing")));

  const PolicyFiles debian{{"/usr/share/libloc-location/location.db", ""}};
  const LoadedPolicy loaded = load_policy({.interfaces = {"eth0"}}, debian);
  EXPECT_THAT(loaded.warnings, IsEmpty());
  EXPECT_THAT(loaded.policy->edge.networks, ElementsAre(debian.begin()->first));
}

TEST(Warnings, APathThatMayBeAnotherRoutersPattern) {
  const auto warnings_of = [](const std::string& path) {
    return parse_policy("routes: [{name: a, path: '" + path + "'}]").warnings;
  };
  for (const char* path : {"/v:version/a", "/file.:ext", "/users/$id", "/a/.*", "/a(b)"})
    EXPECT_THAT(warnings_of(path), ElementsAre(HasSubstr("another router's pattern"))) << path;
  for (const char* path : {"/things:batch", "/:user-id/:rest*", "/%24metadata", "/.well-known/*"})
    EXPECT_THAT(warnings_of(path), IsEmpty()) << path;
}

TEST(Warnings, LikelySlips) {
  EXPECT_THAT(parse_policy("routes: [{name: a, methods: [PSOT]}]").warnings,
              ElementsAre(HasSubstr("\"PSOT\" is not a usual HTTP method")));
  EXPECT_THAT(
      parse_policy("edge: {rules: [{name: a, limits: [{rate: 1MB/s, burst: 100B}]}]}").warnings,
      ElementsAre(HasSubstr("less than one full frame")));
  EXPECT_THAT(load_policy({.path = "/h.yaml"},
                          {{"/h.yaml", "api: {listen: 0.0.0.0:1, token_file: t}"}, {"/t", "x"}})
                  .warnings,
              ElementsAre(HasSubstr("reach 0.0.0.0:1 unencrypted")));
}

}  // namespace
}  // namespace headgate::test
