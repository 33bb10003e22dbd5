#include <gtest/gtest.h>

#include <set>

#include "identity/client_address.hpp"
#include "limiter/path.hpp"
#include "limiter/ticket.hpp"

namespace headgate::test {
namespace {

TEST(Hop, IsReadAsProxiesWriteIt) {
  const std::initializer_list<std::pair<const char*, const char*>> cases = {
      {" 192.0.2.1 ", "192.0.2.1"},
      {"192.0.2.1:51234", "192.0.2.1"},
      {"::FFFF:192.0.2.1", "192.0.2.1"},
      {"[2001:DB8::1]", "2001:db8::1"},
      {"[2001:db8::1]:443", "2001:db8::1"},
      {"2001:db8::1:443", "2001:db8::1:443"},
      {"2001:db8:0:0:0:0:0:1:46532", "2001:db8::1"},
      {"fe80::1%eth0", "fe80::1"},
      {"[fe80::1%25eth0]:80", "fe80::1"},
      {"for=192.0.2.1;proto=https;by=10.0.0.1", "192.0.2.1"},
      {R"(proto=http; For="[2001:db8::1]:4711")", "2001:db8::1"},
      {R"(for=192.0.2.1;by="x;for=10.0.0.9")", "192.0.2.1"},
      {R"(for=192.0.2.1;by="x\";for=10.0.0.9\\")", "192.0.2.1"},
      {R"(for="192.0.2.\1:_port")", "192.0.2.1"},
      {"unix:", "127.0.0.1"},
      {"unknown", ""},
      {"for=_hidden", ""},
      {"by=10.0.0.1", ""},
      {"192.0.2.1:http", ""},
      {"192.0.2", ""},
      {"80", ""},
      {"", ""}};
  for (const auto& [text, want] : cases) {
    const auto hop = parse_hop(text);
    EXPECT_EQ(hop ? to_string(*hop) : "", want) << text;
  }
}

TEST(Client, IsTheFirstHopFromTheRightThatIsNoProxy) {
  const AddressSet proxies({parse_prefix("10.0.0.0/8")->range()});
  const std::initializer_list<std::tuple<const char*, const char*, const char*, bool>> cases = {
      {"192.0.2.1", "198.51.100.7", "192.0.2.1", false},
      {"10.0.0.1", "", "10.0.0.1", false},
      {"10.0.0.1", "198.51.100.7, 192.0.2.1, 10.0.0.2", "192.0.2.1", true},
      {"::ffff:10.0.0.1", "192.0.2.1,,", "192.0.2.1", true},
      {"10.0.0.1", "10.0.0.3,10.0.0.2", "10.0.0.3", true},
      {"10.0.0.1", "198.51.100.7, unknown", "10.0.0.1", false},
      {"10.0.0.1", R"(for=192.0.2.1;host="a, for=10.0.0.9", for=10.0.0.2)", "192.0.2.1", true},
      {"10.0.0.1", R"(for="198.51.100.7, for="192.0.2.1:80")", "192.0.2.1", true},
      {"10.0.0.1", "rubbish, 192.0.2.1", "192.0.2.1", true}};
  for (const auto& [peer, header, want, behind_proxy] : cases) {
    const ClientAddress client = find_client(*parse_address(peer), header, proxies);
    EXPECT_EQ(to_string(client.address), want) << header;
    EXPECT_EQ(client.behind_proxy, behind_proxy) << header;
  }
}

TEST(Path, HasAReadingForEachWayThatServersResolveIt) {
  const std::initializer_list<std::pair<const char*, std::set<std::string>>> cases = {
      {"/", {""}},
      {"/Login/?next=/a", {"/login"}},
      {"//Login//", {"/login", ""}},
      {"https://example.com/login#top", {"/login", "/login#top"}},
      {"/%4cogin", {"/login"}},
      {"/%25%36%63ogin", {"/login"}},
      {"/a/./b/../../../login", {"/login", "/a/./b/../../../login"}},
      {"/a//../b", {"/a/../b", "/a/b", "/b"}},
      {"/a;v=1/b", {"/a;v=1/b", "/a/b", "/a"}},
      {"/users/a%2Fb/export", {"/users/a/b/export", "/users/a\\b/export"}},
      {"/login%3Fx", {"/login", "/login?x"}},
      {"/100%/%zz/%-1", {"/100%/%zz/%-1"}}};
  PathReadings readings;
  for (const auto& [target, want] : cases) {
    ASSERT_TRUE(readings.read(target));
    std::set<std::string> got;
    for (const auto& reading : readings.all()) got.insert(reading.normal);
    EXPECT_EQ(got, want) << target;
  }
}

TEST(Path, MatchesPatterns) {
  const std::initializer_list<std::tuple<const char*, const char*, bool>> cases = {
      {"/", "", true},
      {"/", "/a", false},
      {"/*", "", true},
      {"/Login/", "/login", true},
      {"/login", "/login/x", false},
      {"/search/*", "/search", true},
      {"/search/*", "/search/a/b", true},
      {"/search/*", "/searches", false},
      {"/search*", "/searches/a", true},
      {"/users/:id/export", "/users/7/export", true},
      {"/users/:id/export", "/users/7/8/export", false},
      {"/users/:id", "/users", false},
      {"/users/:id/*", "/users/7", true},
      {"/things:batch", "/things:other", false}};
  for (const auto& [pattern, path, want] : cases)
    EXPECT_EQ(PathPattern(pattern).may_match({.normal = path}), want) << pattern << " " << path;
}

TEST(TicketText, OpensOnlyWholeAndUnderItsKey) {
  const Ticket ticket{Instant(Micros(1'798'221'600'000'000)),
                      ~std::uint64_t{0},
                      7,
                      "free",
                      "login",
                      {{1, "key:k", 5, -3}, {2, "key:k", 0, 0}, {3, "ip:192.0.2.1", 1'000'000, 9}}};
  TicketSigner signer(hash_secret("one"));
  std::string text;
  signer.sign(ticket, text);
  EXPECT_EQ(signer.open(text), ticket);
  EXPECT_FALSE(TicketSigner(hash_secret("two")).open(text));
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::string altered = text;
    altered[at] ^= 1;
    EXPECT_FALSE(signer.open(altered)) << at;
    EXPECT_FALSE(signer.open(text.substr(0, at))) << at;
  }
}

}  // namespace
}  // namespace headgate::test
