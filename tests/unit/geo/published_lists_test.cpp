// Providers' range files and nginx's rules.

#include <gmock/gmock.h>

#include <random>

#include "geo/source_list.hpp"
#include "net/address_set.hpp"
#include "support/inputs.hpp"

namespace headgate::test {
namespace {

using enum ListUse;
using testing::HasSubstr;

constexpr std::string_view kAws = R"({
  "syncToken": "1", "createDate": "2026-01-01-00-00-00",
  "prefixes": [
    {"ip_prefix": "10.1.0.0/16", "region": "eu-west-1", "service": "AMAZON", "network_border_group": "eu-west-1"},
    {"ip_prefix": "10.1.0.0/16", "region": "eu-west-1", "service": "EC2", "network_border_group": "eu-west-1"},
    {"ip_prefix": "10.2.0.0/16", "region": "us-west-2", "service": "EC2", "network_border_group": "us-west-2-lax-1"},
    {"ip_prefix": "10.3.0.0/16", "region": "GLOBAL", "service": "CLOUDFRONT_ORIGIN_FACING", "network_border_group": "GLOBAL"}
  ],
  "ipv6_prefixes": [
    {"ipv6_prefix": "2001:db8::/40", "region": "eu-north-1", "service": "EC2", "network_border_group": "eu-north-1"}
  ]
})";
constexpr std::string_view kGoogleCloud = R"({"syncToken": "1", "creationTime": "", "prefixes": [
  {"ipv4Prefix": "10.1.0.0/16", "service": "Google Cloud", "scope": "asia-east1"},
  {"ipv6Prefix": "2001:db8::/44", "service": "Google Cloud", "scope": "us-east1"}]})";
constexpr std::string_view kGoogle =
    R"({"syncToken":"1","prefixes":[{"ipv4Prefix":"10.1.0.0/16"}]})";
constexpr std::string_view kAzure = R"({"changeNumber": 3, "cloud": "Public", "values": [
  {"name": "AzureCloud.eastus", "properties": {"region": "eastus", "addressPrefixes": ["10.1.0.0/16"]}},
  {"name": "Storage.EastUS", "properties": {"region": "eastus", "addressPrefixes": ["10.2.0.0/16"]}},
  {"name": "AzureFrontDoor.Frontend", "properties": {"region": "", "addressPrefixes": ["10.3.0.0/16"]}},
  {"name": "AzureFrontDoor.Backend", "properties": {"region": "", "networkFeatures": null,
    "addressPrefixes": ["10.4.0.0/16", "2001:db8::/48"]}}]})";
constexpr std::string_view kCloudflare =
    R"({"result":{"ipv4_cidrs":["10.1.0.0/20"],"ipv6_cidrs":["2001:db8::/32"],"etag":"e"},"success":true,"errors":[]})";
constexpr std::string_view kFastly =
    R"({"addresses":["10.1.0.0/20"],"ipv6_addresses":["2001:db8::/32"]})";
constexpr std::string_view kGitHub = R"({"verifiable_password_authentication": false,
  "ssh_key_fingerprints": {"SHA256_RSA": "x"}, "ssh_keys": ["ssh-ed25519 AAAA"],
  "hooks": ["10.1.0.0/22"], "actions": ["10.2.0.0/16"], "domains": {"website": ["*.example"]}})";

// The entries' texts, or the error.
std::string listed(std::string_view bytes, const ListOptions& options = {}) {
  std::string found;
  const std::string error = input_error_of([&] {
    parse_source_list(
        bytes, "list",
        [&](const SourceEntry&, std::string_view text, std::size_t) { found.append(text) += ' '; },
        options);
  });
  return error == "accepted" ? found : error;
}

TEST(RangeFiles, EachProviderGivesEachNetworkOnce) {
  for (const auto& [file, networks] :
       {std::pair{kAws, "10.1.0.0/16 10.2.0.0/16 10.3.0.0/16 2001:db8::/40 "},
        {kGoogleCloud, "10.1.0.0/16 2001:db8::/44 "},
        {kGoogle, "10.1.0.0/16 "},
        {kAzure, "10.1.0.0/16 10.2.0.0/16 10.3.0.0/16 10.4.0.0/16 2001:db8::/48 "},
        {kCloudflare, "10.1.0.0/20 2001:db8::/32 "},
        {kFastly, "10.1.0.0/20 2001:db8::/32 "},
        {kGitHub, "10.1.0.0/22 10.2.0.0/16 "},
        {R"(["10.0.0.1", "::1"])", "10.0.0.1 ::1 "}}) {
    EXPECT_EQ(listed(file), networks);
    EXPECT_EQ(listed(gzip("\xef\xbb\xbf\r\n" + std::string(file) + "\r\n")), networks);
  }
}

TEST(RangeFiles, AnEntryPicksServicesAndRegions) {
  EXPECT_EQ(listed(kAws, {.services = {"ec2"}, .regions = {"eu-*"}}), "10.1.0.0/16 2001:db8::/40 ");
  EXPECT_EQ(listed(kAws, {.regions = {"us-west-2-lax-1", "global"}}), "10.2.0.0/16 10.3.0.0/16 ");
  EXPECT_EQ(listed(kGoogleCloud, {.regions = {"us-east1"}}), "2001:db8::/44 ");
  EXPECT_EQ(listed(kAzure, {.services = {"Storage"}, .regions = {"eastus"}}), "10.2.0.0/16 ");
  EXPECT_EQ(listed(kAzure, {.services = {"Storage.EastUS"}}), "10.2.0.0/16 ");
  EXPECT_EQ(listed(kGitHub, {.services = {"hooks"}}), "10.1.0.0/22 ");
}

TEST(RangeFiles, AChoiceThatMatchesNothingIsRefused) {
  EXPECT_THAT(listed(kAzure, {.services = {"AzureFrontDoor"}}),
              HasSubstr(R"(it has "AzureFrontDoor.Backend", "AzureFrontDoor.Frontend")"));
  EXPECT_THAT(listed(kAws, {.services = {"EC2"}, .regions = {"GLOBAL"}}),
              HasSubstr("no region \"GLOBAL\" for that service"));
  EXPECT_THAT(listed(kFastly, {.services = {"cdn"}}), HasSubstr("names no service"));
  EXPECT_THAT(listed("10.0.0.1\n", {.regions = {"eu"}}), HasSubstr("no services or regions"));
}

TEST(RangeFiles, NoWholeCloudIsTrustedAsAProxy) {
  for (const std::string_view file : {kAws, kGoogleCloud, kGoogle, kAzure, kGitHub})
    EXPECT_THAT(listed(file, {kProxies}), HasSubstr("anybody who rents"));
  for (const char* service : {"AMAZON", "EC2", "*"})
    EXPECT_THAT(listed(kAws, {kProxies, {service}}), HasSubstr("CLOUDFRONT_ORIGIN_FACING"));
  EXPECT_EQ(listed(kAws, {kProxies, {"CLOUDFRONT_ORIGIN_FACING"}}), "10.3.0.0/16 ");
  EXPECT_EQ(listed(kAzure, {kProxies, {"AzureFrontDoor.Backend"}}), "10.4.0.0/16 2001:db8::/48 ");
  for (const std::string_view file : {kCloudflare, kFastly})
    EXPECT_EQ(listed(file, {kProxies}), listed(file));
}

TEST(RangeFiles, ADownloadThatFailedIsNoList) {
  for (const std::string_view file : {kAws, kAzure, kCloudflare, kGitHub}) {
    for (std::size_t size = 1; size < file.size(); ++size)
      ASSERT_THAT(listed(file.substr(0, size)), HasSubstr("error")) << file.substr(0, size);
  }
  for (const char* answer :
       {R"({"result":null,"success":false})", "{\n\"message\": \"API rate limit exceeded\"\n}",
        "[]", R"({"addresses":[7]})", R"({"addresses":["x"]})", R"({"prefixes":[{"cidr":"::1"}]})"})
    EXPECT_THAT(listed(answer), HasSubstr("error")) << answer;
}

TEST(NginxRules, AreReadAsNginxWritesThem) {
  EXPECT_EQ(listed("# bad\ndeny 10.0.0.1; deny\t\"::1\" ; # two\n  deny unix:;\nallow all;\n"
                   "deny 10.9.9.9;\n",
                   {kDeny}),
            "10.0.0.1 ::1 ");
  EXPECT_EQ(listed("set_real_ip_from 10.0.0.0/8;\nreal_ip_header CF-Connecting-IP;\n", {kProxies}),
            "10.0.0.0/8 ");
  EXPECT_THAT(listed("deny 10.0.0.1;\ndeny 10.0.0.1", {kDeny}), HasSubstr("list:2"));
  EXPECT_THAT(listed("deny 10.0.0.1; return 403;", {kDeny}), HasSubstr("not a whole nginx rule"));
}

TEST(NginxRules, AnAllowLineIsNeverDeniedNorADenyLineAllowed) {
  const std::string_view blocks = "allow 10.0.0.1;\ndeny 10.0.0.0/30;\nallow 10.0.0.2;\n";
  EXPECT_EQ(listed(blocks, {kDeny}), "10.0.0.0 10.0.0.2/31 ");
  EXPECT_EQ(listed(blocks, {kMatch}), "10.0.0.0 10.0.0.2/31 ");
  EXPECT_EQ(listed(blocks, {kAllow}), "10.0.0.1 ");
  EXPECT_EQ(listed("allow ::/1;\ndeny 10.0.0.1;\n", {kDeny}), "10.0.0.1 ");
  EXPECT_THAT(listed("allow 10.0.0.1;\n", {kBan}), HasSubstr("no deny line"));
  EXPECT_THAT(listed("deny 10.0.0.1;\n", {kProxies}), HasSubstr("no allow line"));
}

TEST(NginxRules, AllNeverTakesInEverybody) {
  const std::string_view office = "deny 10.0.0.1;\nallow 10.0.0.0/31;\ndeny all;\n";
  for (const ListUse use : {kAllow, kProxies, kMatch})
    EXPECT_EQ(listed(office, {use}), "10.0.0.0 ");
  for (const ListUse use : {kDeny, kBan})
    EXPECT_THAT(listed(office, {use}), HasSubstr("list:3: error: \"deny all\" would take in"));
  EXPECT_THAT(listed("deny 10.0.0.1;\nallow all;\n", {kAllow}), HasSubstr("whole internet"));
  EXPECT_THAT(listed("deny 0.0.0.0/0;\n", {kDeny}), HasSubstr("whole internet"));
  EXPECT_EQ(listed("allow all;\n", {kDeny}), "");
}

TEST(NginxRules, TheFirstRuleThatMatchesDecides) {
  std::mt19937 chance(1);
  const auto any_address = [&] { return Address::from_ipv4(0x0a000000 + chance() % 64); };
  for (int round = 0; round < 200; ++round) {
    std::vector<std::pair<Prefix, bool>> rules;
    std::string file;
    for (int rule = 0; rule < 8; ++rule) {
      const auto& [prefix, denies] = rules.emplace_back(
          Prefix::containing(any_address(), 128 - static_cast<int>(chance() % 6)),
          rule == 7 || chance() % 2 == 0);
      file += (denies ? "deny " : "allow ") + to_string(prefix) + ";\n";
    }
    std::vector<Range> ranges;
    parse_source_list(
        file, "list",
        [&](const SourceEntry& entry, auto, auto) { ranges.push_back(std::get<Range>(entry)); },
        {kDeny});
    const AddressSet denied(ranges);
    for (int probe = 0; probe < 64; ++probe) {
      const Address address = Address::from_ipv4(0x0a000000 + probe);
      const auto first = std::ranges::find_if(
          rules, [&](const auto& rule) { return rule.first.contains(address); });
      ASSERT_EQ(denied.contains(address), first != rules.end() && first->second) << file;
    }
  }
}

TEST(MistypedLength, ABanIsHeldToMoreThanAList) {
  for (const char* row : {"192.0.2.9/8\n", "2001:db8::1/31\n", "deny 192.1.2.9/15;\n"}) {
    EXPECT_THAT(listed(row, {kBan}), HasSubstr("would ban all of"));
    EXPECT_THAT(listed(row, {kDeny}), testing::Not(HasSubstr("error")));
  }
  EXPECT_EQ(listed("192.0.2.9/16\n10.0.0.0/8\n", {kBan}), "192.0.2.9/16 10.0.0.0/8 ");
}

}  // namespace
}  // namespace headgate::test
