#include <fmt/format.h>
#include <gmock/gmock.h>

#include "fixtures.hpp"

namespace headgate::test {
namespace {

using Mistakes = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Each mistake goes on a line of its own, between `before` and `after`.
void expect_refusals(std::string_view before, std::string_view after, Mistakes mistakes) {
  for (const auto& [yaml, want] : mistakes)
    EXPECT_EQ(refusal(fmt::format("{}\n{}{}", before, yaml, after)), want) << yaml;
}

TEST(Mistakes, InKeysAndTypes) {
  expect_refusals(
      "", "",
      {
          {"teirs: {}", R"(2:1: unknown key "teirs" in the configuration | did you mean "tiers"?)"},
          {"edge: {interface: a}",
           R"(2:8: unknown key "interface" in edge | did you mean "interfaces"?)"},
          {"Log: {}", R"(2:1: unknown key "Log" in the configuration | did you mean "log"?)"},
          {"log: {colour: 1}", R"(2:7: unknown key "colour" in log | choose from level, format)"},
          {"log: {level:info}",
           R"(2:7: unknown key "level:info" in log | put a space after the colon)"},
          {"log: debug",
           "2:6: log takes keys with values here | write \"key: value\", with a "
           "space after the colon"},
          {"log: {level: [info]}",
           "2:14: level takes a plain value here, not a list | remove the brackets"},
          {"edge: {mode: natve}", R"(2:14: mode cannot be "natve" | did you mean "native"?)"},
          {"edge: {max_sources: 0}", "2:21: max_sources must be from 1 to 64000000, not 0"},
          {"edge: {deny: [proxies]}", R"(2:15: "proxies" works only in a rule's from)"},
          {"edge: {interfaces: [a/b]}",
           R"(2:21: "a/b" is not the name of an interface | "ip link" lists them)"},
          {"clients: {proxies: [AS1]}",
           "2:21: proxies takes addresses, not \"AS1\" | ASNs and "
           "countries work only in the lists under edge"},
          {"store: {timeout: 2min}", R"(2:18: timeout must be from 1ms to 1min, not "2min")"},
          {"store: {prefix: '{a}'}",
           "2:17: \"{a}\" cannot be used as a name | use up to 64 "
           "letters, digits and - _ . :"},
          {"api: {default_tier: fre}", R"(2:21: there is no tier "fre" | did you mean "free"?)"},
          {"api: {headers: [draft-6, draft-8]}",
           "2:26: the drafts give one header different meanings | keep one of draft-6, draft-7 "
           "and draft-8"},
          {"api: {grpc_listen: 127.0.0.1:7429}",
           R"(2:20: two listeners use "127.0.0.1:7429" | give each its own port)"},
          {"api: {listen: [0.0.0.0:80]}",
           "2:16: other hosts can reach \"0.0.0.0:80\", so it needs a token | set api.token_file, "
           "or \"token_file: none\" if all who can reach it are trusted"},
          {"tiers: {a: }", R"(2:9: tier "a" has no limits | add "limits: [60/min]")"},
          {"tiers: {a: {limits: [1/s], slow_down: {above: 80, max: 1s}}}",
           "2:47: above must be from 0% to under 100%, not \"80\" | write the share of a limit "
           "that is used, such as 80%"},
          {"bans: {durations: []}", "2:19: durations is empty | write [1min, 10min, 1h]"},
          {"anomalies: {factor: nan}", R"(2:21: "nan" is not a number)"},
      });
}

TEST(Mistakes, InLimits) {
  expect_refusals(
      "tiers: {a: [", "]}",
      {
          {"60", R"(2:1: rate "60" has no period | write "60/s" or "60/min")"},
          {"{per: ip}", R"(2:1: a limit has no rate | add "rate: 60/min", or "concurrent: 20")"},
          {"5MB/s",
           "2:1: rate \"5MB/s\" counts traffic, which only edge.rules can do | write a "
           "plain count, such as \"60/min\""},
          {"{rate: 1/s, concurrent: 2}",
           "2:2: rate does not apply to a concurrency limit | remove it"},
          {"{rate: 1/s, burst: 2, algorithm: fixed-window}",
           "2:13: burst applies only to token-bucket and leaky-bucket | remove it"},
          {"{rate: 0/s, burst: 2}",
           "2:13: burst does not apply to a rate of 0, which refuses all | remove it"},
          {"{rate: 1M/h, algorithm: sliding-log}",
           "2:8: a sliding-log holds at most 10000 a period | use sliding-window, which keeps two "
           "counters instead of every request"},
          {"{rate: 1/s, shadow: maybe}", R"(2:21: shadow is true or false, not "maybe")"},
          {"{rate: 1/s, refund: [6xx]}",
           "2:22: \"6xx\" is not an HTTP status | write a status, a class or a range, such as "
           "[404, 5xx, 400-403]"},
          {"9/min, 5/60s",
           "2:8: this limit would share its counter with an earlier one in the "
           "list | give one of them a name, as in {name: strict, rate: 10/min}"},
          {"{name: x, rate: 1/s}, {name: x, rate: 1/h}",
           R"(2:23: another limit named "x" can apply to the same request | rename one of them)"},
      });
}

TEST(Mistakes, InRules) {
  expect_refusals(
      "edge: {rules: [{name: a,", "}]}",
      {
          {"from: [], limits: []", "2:1: from is empty | fill it in, or leave it out to match any"},
          {"ports: , limits: []", "2:1: ports is empty | fill it in, or leave it out to match any"},
          {"ports: [90-80]",
           "2:9: \"90-80\" is not a port or a range of ports | write a list of "
           "numbers up to 65535, such as [80, 443, 8000-8099]"},
          {"protocol: udp, syn: true", "2:16: syn applies only to tcp | remove it"},
          {"protocol: icmp, ports: [1]", "2:17: ports does not apply to icmp | remove it"},
          {"limits: [{rate: 1/s, algorithm: sliding-log}]",
           "2:33: the edge has token buckets only | remove algorithm"},
          {"limits: []}, {name: a, limits: []",
           R"(2:14: two rules are named "a" | rename one of them)"},
          {"limits: [1/s, 1/s, 1/s, 1/s, 1/s, 1/s, 1/s, 1/s, 1/s]",
           "2:50: limits has 9 items, and the most is 8"},
      });
}

TEST(Mistakes, InRoutes) {
  expect_refusals(
      "routes: [{name: a,", "}]",
      {
          {"path: login", R"(2:7: path "login" does not start with / | write it as in /search/*)"},
          {"path: /a/*/b",
           "2:7: path \"/a/*/b\" has a * before its end | a * matches all the "
           "rest; :id matches one segment"},
          {"path: '/a/{id}'",
           R"(2:7: path "/a/{id}" has braces | write a variable segment as :id)"},
          {"path: /users/<id>",
           "2:7: path \"/users/<id>\" has angle brackets | write a variable segment as :id, and "
           "the rest as *"},
          {"path: '/users/[id]'",
           "2:7: path \"/users/[id]\" has square brackets | write a variable segment as :id, and "
           "the rest as *"},
          {"path: /login$",
           "2:7: path \"/login$\" is a regular expression | write a variable segment as :id, and "
           "the rest as *"},
          {"path: /img/:id.png",
           "2:7: path \"/img/:id.png\" has more than a name after the colon | a variable matches "
           "one whole "
           "segment, whatever is in it: write :id, or end the path with * to match the rest"},
          {"path: '/a/:id?'",
           "2:7: path \"/a/:id?\" has an optional segment | give the path with it and the path "
           "without it a route each"},
          {"exempt: true, cost: 2", "2:15: cost does not apply to an exempt route | remove it"},
          {"cost: -1", R"(2:7: "-1" is not a whole number of 0 or more)"},
          {"limits: [{rate: 1/s, tiers: [gold]}]",
           R"(2:30: there is no tier "gold" | choose from anonymous, enterprise, free, pro)"},
          {"path: /a}, {name: a", R"(2:12: two routes are named "a" | rename one of them)"},
      });
}

TEST(Mistakes, InTheStoreUrl) {
  const Mistakes mistakes = {{"localhost:6379", "this is not the URL of a store"},
                             {"redis://", "no valid host and port"},
                             {"redis://h:65536", "no valid host and port"},
                             {"redis://::1", "no valid host and port"},
                             {"redis://a,b", "several hosts for a single server"},
                             {"redis://h/first", "database is not a number"},
                             {"redis+cluster://h/1", "only database 0"},
                             {"redis+sentinel://h", "does not name the primary"}};
  for (const auto& [url, want] : mistakes)
    EXPECT_THAT(refusal(fmt::format("store: {{url: '{}'}}", url)), testing::HasSubstr(want)) << url;
}

}  // namespace
}  // namespace headgate::test
