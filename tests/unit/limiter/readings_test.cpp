// What a request can be taken for: its path, its method and its credentials.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "rig.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

ON_BOTH_STORES(Readings);

constexpr std::string_view kLenientAndStrict = R"(
tiers: {free: [50/h], anonymous: [10/h]}
routes:
  - {name: static, path: /static/*, exempt: true}
  - {name: peek, path: /items/*, methods: [GET], exempt: true}
  - {name: hooks, path: /hooks/*, tier_limits: false, limits: [500/h]}
  - {name: docs, path: /docs/:page*, exempt: true}
  - {name: cheap, path: /cheap, cost: 0}
  - {name: search, path: /search/*, cost: 5}
  - {name: login, path: /login, limits: [2/h]}
  - {name: purge, path: /items/:id, methods: [DELETE], limits: [3/h]}
  - {name: menu, path: "/café/a%20b", exempt: true}
)";

TEST_P(Readings, OfAPathAllMeetTheirRoutes) {
  configure(kLenientAndStrict);
  std::string endless = "/static";
  for (int depth = 0; depth < 9; ++depth) endless += "//a;b\\%252e%252e/%3F/%23/..";
  for (const std::string_view path :
       std::initializer_list<std::string_view>{"/static/x%3F/../../login",
                                               "/x%3F/../login",
                                               "//x/login",
                                               "/\\x/login",
                                               "///x/login",
                                               "/x%23/../login",
                                               "/x#/../login",
                                               "/x%00/../login",
                                               "/static/a%2fb/../../login",
                                               "/static//../login",
                                               "/login//../",
                                               "/static/%2e%2e/login",
                                               "/static/%252e%252e/login",
                                               "/static/..\\login",
                                               "/login;a/b",
                                               "/lo\tgin",
                                               "/search/../login",
                                               "/hooks/../login",
                                               "http://x/login",
                                               "http:///x/login",
                                               "http://x\\login",
                                               "login",
                                               endless}) {
    reset("user:u");
    EXPECT_EQ(allowed_of(5, {.user = "u", .method = "GET", .path = path}), 2) << path;
  }
}

TEST_P(Readings, MustAllAgreeOnLeniency) {
  configure(kLenientAndStrict);
  const auto charged = [this](std::string_view path) {
    return check({.user = "u", .method = "GET", .path = path, .dry_run = true}).statuses;
  };
  for (const char* path : {"/hooks/a", "/hooks/a%20b;c/", "/hooks/a/../b", "https://x/hooks/a?/.."})
    EXPECT_THAT(charged(path), ElementsAre("hooks-h=499")) << path;
  for (const char* path : {"/hooks/../data", "/data/../hooks/a", "/HOOKS/a", "/%68ooks/a"})
    EXPECT_THAT(charged(path), ElementsAre("free-h=49", "hooks-h=499")) << path;
  for (const char* path : {"/static/a.b/.well-known//c%2Fd", "/caf%C3%A9/a%20b"})
    EXPECT_THAT(charged(path), IsEmpty()) << path;
  for (const char* path : {"/docs", "/docs/a/b"}) EXPECT_THAT(charged(path), IsEmpty()) << path;
  EXPECT_THAT(charged("/cheap"), ElementsAre("free-h=50"));
  EXPECT_THAT(charged("/x/../cheap"), ElementsAre("free-h=49"));
  EXPECT_THAT(charged("/search/../cheap"), ElementsAre("free-h=45"));
}

TEST_P(Readings, IncludeAMethodOverride) {
  configure(kLenientAndStrict);
  const auto charged = [this](CheckRequest request) {
    request.user = "u";
    request.dry_run = true;
    return check(request).statuses;
  };
  EXPECT_THAT(charged({.method = "GET", .path = "/items/1", .method_overrides = {"get"}}),
              IsEmpty());
  for (const CheckRequest& request : std::initializer_list<CheckRequest>{
           {.method = "GET", .path = "/items/1", .method_overrides = {"delete"}},
           {.method = "POST", .path = "/items/1", .method_overrides = {"PUT, DELETE"}},
           {.method = "POST", .path = "/items/1", .method_overrides = {"A,B,C,D,E,F", "DELETE"}},
           {.method = "OPTIONS", .path = "/items/1", .method_overrides = {"DELETE"}},
           {.method = "POST", .path = "/items/1?a=b&_method=DELETE"},
           {.method = "POST", .path = "/items/1?%5Fmethod=%44ELETE"}})
    EXPECT_THAT(charged(request), ElementsAre("free-h=49", "purge-h=2")) << request.path;
  EXPECT_THAT(charged({.method = "POST", .path = "/items/1", .method_overrides = {"GET"}}),
              ElementsAre("free-h=49"));
}

TEST_P(Readings, OnlyAPreflightIsFreeAndOnlySoOften) {
  configure(kLenientAndStrict);
  const auto options = [](const char* ip, const char* path, std::optional<bool> preflight) {
    return CheckRequest{.ip = ip, .method = "OPTIONS", .path = path, .preflight = preflight};
  };
  EXPECT_EQ(allowed_of(20, options("192.0.2.1", "/login", false)), 2);
  EXPECT_EQ(allowed_of(300, options("192.0.2.1", "/login?_method=PUT", true)), 300);
  EXPECT_EQ(allowed_of(700, options("192.0.2.1", "/login", std::nullopt)), 300);
  EXPECT_THAT(check(options("192.0.2.1", "/a", true)).violated, ElementsAre("preflights"));
  EXPECT_TRUE(check(options("192.0.2.1", "/static/a", true)).allowed());
  EXPECT_EQ(allowed_of(20, {.ip = "192.0.2.1"}), 8);
  reset("ip:192.0.2.1");
  EXPECT_TRUE(check(options("192.0.2.1", "/a", true)).allowed());

  configure("api: {preflights: 3/h}");
  EXPECT_EQ(allowed_of(9, options("192.0.2.2", "/", true)), 3);
  configure("api: {preflights: unlimited}");
  EXPECT_EQ(allowed_of(9, options("192.0.2.2", "/", true)), 9);
}

TEST_P(Readings, OnlyTheSameRequestIsARepeat) {
  configure("tiers: {free: [20/h]}");
  int remaining = 20;
  for (CheckRequest request : std::initializer_list<CheckRequest>{{},
                                                                  {.path = "/a"},
                                                                  {.path = "/a?page=2"},
                                                                  {.method = "PUT"},
                                                                  {.action = "export"},
                                                                  {.ip = "192.0.2.1"},
                                                                  {.tenant = "acme"},
                                                                  {.user = "u"},
                                                                  {.method_overrides = {"PUT"}}}) {
    request.key_id = "k";
    request.request_id = "r";
    EXPECT_EQ(check(request).remaining, --remaining);
    EXPECT_EQ(check(request).remaining, remaining);
  }
}

ON_BOTH_STORES(Credentials);

TEST_P(Credentials, AreAllLookedUp) {
  configure("tiers: {free: [1/h]}");
  put_key("k", "");
  put_key("odd, but real", "");
  check({.api_key = "secret-k"});
  for (CheckRequest request : std::initializer_list<CheckRequest>{
           {.api_key = "junk", .more_api_keys = {"Bearer secret-k"}},
           {.api_key = "bearer \t secret-k"},
           {.api_key = "Token secret-k"},
           {.api_key = "Basic c2VjcmV0LWs6"},
           {.api_key = "Basic YXBpOnNlY3JldC1r"},
           {.api_key = "junk, secret-k,,more"},
           {.api_key = "Bearer junk, Bearer secret-k"}}) {
    request.ip = "192.0.2.1";
    const Answer answer = check(request);
    EXPECT_EQ(answer.subject, "key:k") << request.api_key;
    EXPECT_FALSE(answer.allowed());
  }
  EXPECT_EQ(check({.api_key = "Bearer secret-odd, but real"}).subject, "key:odd, but real");
  std::string crowd;
  for (int junk = 0; junk < 40; ++junk) crowd += "junk,";
  EXPECT_EQ(faulty_member({.api_key = crowd + "secret-k", .ip = "192.0.2.1"}), "api_key");
}

TEST_P(Credentials, ThatAreKnownAreAllChargedAndSharedCountersOnce) {
  configure(R"(
api: {limits: [{per: ip, rate: 100/h}]}
tiers:
  free: [3/h, {per: tenant, rate: 10/h}]
  pro: [50/h, {per: tenant, rate: 20/h}])");
  put_key("small", "free", "acme");
  put_key("large", "pro", "acme");
  const CheckRequest both{.api_key = "secret-large",
                          .ip = "192.0.2.1",
                          .more_api_keys = {"secret-small", "secret-large"}};
  EXPECT_THAT(check(both).statuses,
              ElementsAre("pro-h=49", "free-tenant-h=9", "api-ip-h=99", "free-h=2"));
  EXPECT_EQ(allowed_of(9, both), 2);
  EXPECT_FALSE(check({.api_key = "secret-large", .key_id = "small"}).allowed());
  EXPECT_THAT(usage("key:large").statuses, ElementsAre("pro-h=47"));
}

TEST_P(Credentials, ThatAreUnknownAreLimitedWhereAskingIsFree) {
  configure("");
  put_key("k", "pro");
  int answered = 0;
  for (int guess = 0; guess < 300; ++guess)
    answered += describe({.api_key = std::to_string(guess), .ip = "192.0.2.1"}).allowed() ? 1 : 0;
  EXPECT_EQ(answered, 60);
  const Answer refusal =
      describe({.api_key = "x", .ip = "192.0.2.1", .more_api_keys = {"secret-k"}});
  EXPECT_THAT(refusal.violated, ElementsAre("unknown-keys"));
  EXPECT_EQ(refusal.retry_after, 1s);
  EXPECT_EQ(describe({.api_key = "secret-k", .ip = "192.0.2.1"}).remaining, 600);
  EXPECT_EQ(describe({.ip = "192.0.2.1"}).remaining, 10);
  EXPECT_THAT(describe({.api_key = "x", .ip = "192.0.2.2"}).statuses,
              ElementsAre("anonymous-min=10"));
}

TEST_P(Credentials, OfOneTenantsUserAreNotAnothers) {
  configure("tiers: {free: [2/day]}");
  for (const auto& [tenant, user] :
       std::initializer_list<std::pair<const char*, const char*>>{{"acme", "1"},
                                                                  {"globex", "1"},
                                                                  {"", "1"},
                                                                  {"", "acme/1"},
                                                                  {"a/b", "c"},
                                                                  {"a", "b/c"},
                                                                  {"a%2Fb", "c"}}) {
    const CheckRequest request{.user = user, .tenant = tenant};
    EXPECT_EQ(allowed_of(3, request), 2) << tenant << " " << user;
    reset(check(request).subject);
    EXPECT_EQ(allowed_of(3, request), 2) << tenant << " " << user;
  }
  EXPECT_THAT(usage("tenant-user:acme/1").statuses, ElementsAre("free-day=0"));
  for (const char* subject : {"tenant-user:acme", "tenant-user:acme/"})
    EXPECT_THROW(usage(subject), RequestError) << subject;
}

}  // namespace
}  // namespace headgate::test
