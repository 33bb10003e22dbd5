#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>
#include <cstdio>
#include <numeric>

#include "base/data_file.hpp"
#include "fixtures.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;

// Values in the MaxMind DB encoding: the type in three bits, the size in five.
std::string mmdb_string(const std::string& text) {
  if (text.size() < 29) return static_cast<char>(0x40 | text.size()) + text;
  return std::string{0x40 | 29, static_cast<char>(text.size() - 29)} + text;
}
std::string mmdb_uint16(int value) { return {'\xa1', static_cast<char>(value)}; }
std::string mmdb_uint32(std::size_t value) {
  return {'\xc2', static_cast<char>(value >> 8), static_cast<char>(value)};
}
std::string mmdb_map(const std::vector<std::pair<std::string, std::string>>& members) {
  std::string bytes(1, static_cast<char>(0xe0 | members.size()));
  for (const auto& [key, value] : members) bytes += mmdb_string(key) + value;
  return bytes;
}

// A database in which `prefix` alone has a record. In one for IPv6, IPv4 is at ::/96.
std::string mmdb_with(std::string_view prefix_text, const std::string& record, int ip_version = 6) {
  const Prefix prefix = parse_prefix(prefix_text).value();
  const Uint128 bits = prefix.base.is_ipv4() ? prefix.base.ipv4() : prefix.base.bits;
  const int top = ip_version == 6 ? 0 : 96;
  const std::size_t nodes = prefix.length - top;
  std::string bytes;
  for (std::size_t node = 0; node < nodes; ++node) {
    const std::size_t onward = node + 1 < nodes ? node + 1 : nodes + 16;
    for (const unsigned side : {0U, 1U}) {
      const std::size_t target = (bits >> (127 - top - node) & 1) == side ? onward : nodes;
      bytes += {'\0', static_cast<char>(target >> 8), static_cast<char>(target)};
    }
  }
  return bytes + std::string(16, '\0') + record + "\xab\xcd\xefMaxMind.com" +
         mmdb_map({{"node_count", mmdb_uint32(nodes)},
                   {"record_size", mmdb_uint16(24)},
                   {"ip_version", mmdb_uint16(ip_version)},
                   {"database_type", mmdb_string("test")},
                   {"languages", std::string("\0\4", 2)},
                   {"binary_format_major_version", mmdb_uint16(2)},
                   {"binary_format_minor_version", mmdb_uint16(0)},
                   {"build_epoch", "\4\2\x65\x53\xf1\x01"},
                   {"description", mmdb_map({})}});
}

std::string geolite_record() {
  return mmdb_map({{"autonomous_system_number", mmdb_uint32(64500)},
                   {"autonomous_system_organization", mmdb_string("Example")},
                   {"country", mmdb_map({{"iso_code", mmdb_string("AQ")}})},
                   {"registered_country", mmdb_map({{"iso_code", mmdb_string("SE")}})}});
}

TEST(Maxmind, ReadsTheKeysOfEachVendor) {
  const std::string ipinfo_lite = mmdb_map({{"asn", mmdb_string("AS64500")},
                                            {"as_name", mmdb_string("Example")},
                                            {"country", mmdb_string("Antarctica")},
                                            {"country_code", mmdb_string("AQ")}});
  const std::string ipinfo_older = mmdb_map({{"asn", mmdb_string("AS64500")},
                                             {"name", mmdb_string("Example")},
                                             {"country", mmdb_string("AQ")}});
  for (const std::string& record : {geolite_record(), ipinfo_lite, ipinfo_older}) {
    for (const int ip_version : {4, 6}) {
      const NetworkTable table = load_bytes(mmdb_with("192.0.2.0/24", record, ip_version));
      EXPECT_EQ(describe(table), ":: - -\n192.0.2.0 AS64500 AQ\n192.0.3.0 - -\n");
      EXPECT_EQ(table.asn_names.at(64500), "Example");
      EXPECT_EQ(format_instant(table.files.at(0).built_at), "2023-11-14T22:13:21Z");
    }
  }
}

TEST(Maxmind, ReadsADatabaseWithoutIpv4) {
  EXPECT_EQ(describe(load_bytes(mmdb_with("2001:db8::/32", geolite_record()))),
            ":: - -\n2001:db8:: AS64500 AQ\n2001:db9:: - -\n");
}

TEST(Maxmind, ReadsTheArchiveAsDownloaded) {
  const auto member = [](std::string name, std::string bytes) {
    name.resize(512);
    std::snprintf(&name[124], 12, "%011o", static_cast<unsigned>(bytes.size()));
    name.replace(257, 8, "ustar  \0", 8);
    name.replace(148, 8, 8, ' ');
    std::snprintf(&name[148], 8, "%06o", std::accumulate(name.begin(), name.end(), 0U) % 01000000);
    bytes.resize((bytes.size() + 511) / 512 * 512);
    return name + bytes;
  };
  const std::string licence = member("GeoLite2/", "") + member("GeoLite2/LICENSE.txt", "Terms");
  const std::string database = member("GeoLite2/a.mmdb", mmdb_with("10.0.0.0/8", geolite_record()));
  EXPECT_EQ(origin_at(load_bytes(gzip(licence + database)), "10.1.2.3"), "AS64500 AQ");
  EXPECT_THAT(input_error_of([&] { load_bytes(licence); }), HasSubstr("holds no .mmdb file"));
  EXPECT_THAT(input_error_of([&] { load_bytes(licence + database.substr(0, 600)); }),
              HasSubstr("cut short"));
}

TEST(Maxmind, RefusesAnotherKindOfDatabase) {
  const std::string bytes =
      mmdb_with("10.0.0.0/8", mmdb_map({{"domain", mmdb_string("a.example")}}));
  EXPECT_THAT(input_error_of([&] { load_bytes(bytes); }), HasSubstr("gives no address an ASN"));
}

TEST(Maxmind, RefusesEveryTruncationAndALoop) {
  std::string bytes = mmdb_with("10.0.0.0/8", geolite_record(), 4);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT(input_error_of([&] { load_bytes(bytes.substr(0, size)); }), HasSubstr("cut short"));
  }
  bytes[8] = bytes[11] = 1;  // both children of node 1
  EXPECT_THAT(input_error_of([&] { load_bytes(bytes); }), HasSubstr("damaged"));
}

TEST(Maxmind, SurvivesDamage) {
  expect_damage_is_survived(mmdb_with("192.0.2.0/24", geolite_record()));
}

class MaxmindSample : public testing::TestWithParam<std::string> {};

TEST_P(MaxmindSample, EveryNetworkResolvesAsItsJsonSays) {
  const std::string stem = source_dir().parent_path() / "shared/data/maxmind" / GetParam();
  if (!std::filesystem::exists(stem + ".mmdb")) GTEST_SKIP() << "no " << stem << ".mmdb";
  const NetworkTable table = load_bytes(read_data_file(stem + ".mmdb"));

  // The same networks as a table, so that the gaps between them are compared too.
  std::string rows = "network,asn,country\n";
  const boost::json::value source = boost::json::parse(read_data_file(stem + ".json"));
  for (const boost::json::value& item : source.as_array()) {
    const auto& [network, record] = *item.as_object().begin();
    boost::system::error_code absent;
    const auto* asn = record.find_pointer("/autonomous_system_number", absent);
    const auto* name = record.find_pointer("/autonomous_system_organization", absent);
    const auto* country = record.find_pointer("/country/iso_code", absent);
    const std::uint32_t number = asn ? asn->to_number<std::uint32_t>() : 0;
    rows += std::string(network) + "," + std::to_string(number) + "," +
            (country ? country->as_string().c_str() : "") + "\n";
    EXPECT_TRUE(name == nullptr || table.asn_names.contains(number)) << number;
  }
  EXPECT_GT(table.segments.size(), 100);
  EXPECT_EQ(describe(table), describe(load_bytes(rows)));
}

INSTANTIATE_TEST_SUITE_P(Published, MaxmindSample,
                         testing::Values("GeoLite2-ASN-Test", "GeoLite2-Country-Test"));

}  // namespace
}  // namespace headgate::test
