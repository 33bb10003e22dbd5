#include <sys/stat.h>

#include <random>
#include <tuple>

#include "fixtures.hpp"
#include "geo/segments.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;

// What all the samples below say of their two networks.
std::string two_networks(const std::string& ipv4_origin, const std::string& ipv6_origin) {
  return ":: - -\n192.0.2.0 " + ipv4_origin + "\n192.0.3.0 - -\n2001:db8:: " + ipv6_origin +
         "\n2001:db8::1:0 - -\n";
}

constexpr const char* kRangeRows =
    "192.0.2.0,192.0.2.255,64500,\"Example, Inc.\"\n2001:db8::,2001:db8::ffff,64501,HP\n";

TEST(RangeTable, ReadsAsnTables) {
  for (const std::string& bytes : std::vector<std::string>{
           kRangeRows, gzip(kRangeRows),
           std::string("\xef\xbb\xbfRouting table, May\r\n\r\nVon,Bis,Nummer,Name\r\n") +
               kRangeRows,
           "2001:db8::;2001:db8::ffff;AS64501;HP\n;;;\n192.0.2.0;192.0.2.255;as64500;Example, Inc.",
           ("3221225984,3221226239,64500,\"Example, Inc.\"\n"
            "42540766411282592856903984951653826560,42540766411282592856903984951653892095,64501,"
            "HP\n"),
           ("Name,ASN,End IP,Start IP\n\"Example, Inc.\",64500,192.0.2.255,192.0.2.0\n"
            "HP,64501,2001:db8::ffff,2001:db8::\n"),
           ("network,autonomous_system_number,autonomous_system_organization\n"
            "192.0.2.0/24,64500,\"Example, Inc.\"\n"
            "network,autonomous_system_number,autonomous_system_organization\n"
            "2001:db8::/112,64501,HP\n"),
           "# by hand\n192.0.2.0/24\t64500\tExample, Inc.\n2001:db8::/112\t64501\tHP\n"}) {
    const NetworkTable table = load_bytes(bytes);
    EXPECT_EQ(describe(table), two_networks("AS64500 -", "AS64501 -")) << bytes;
    EXPECT_THAT(table.asn_names, testing::UnorderedElementsAre(std::pair{64500U, "Example, Inc."},
                                                               std::pair{64501U, "HP"}));
    EXPECT_EQ(table.files.at(0).ranges, 2);
  }
}

TEST(RangeTable, ReadsCountryTables) {
  for (const char* bytes :
       {"0.0.0.0,0.255.255.255,ZZ\n192.0.2.0,192.0.2.255,AS\n2001:db8::,2001:db8::ffff,na\n",
        "192.0.2.0,192.0.2.255,OC,AS,Eastern,Pago Pago,-14,-170\n"
        "2001:db8::,2001:db8::ffff,AF,NA,Khomas,Windhoek,-22,17\n",
        "start_ip,end_ip,country,country_name\n192.0.2.0,192.0.2.255,AS,American Samoa\n"
        "2001:db8::,2001:db8::ffff,NA,Namibia\n"}) {
    EXPECT_EQ(describe(load_bytes(bytes)), two_networks("- AS", "- NA")) << bytes;
  }
}

TEST(RangeTable, ReadsVendorsLayoutsWithoutAHeader) {
  const std::string ipv6_numbers =
      R"("42540766411282592856903984951653826560","42540766411282592856903984951653892095")";
  for (const auto& [bytes, ipv4_origin, ipv6_origin] :
       std::vector<std::tuple<std::string, std::string, std::string>>{
           // Legacy GeoIP: countries, and cities with their regions.
           {R"("192.0.2.0","192.0.2.255","3221225984","3221226239","AU","Australia")"
            "\n\"2001:db8::\", \"2001:db8::ffff\", " +
                ipv6_numbers + R"(, "JP", "Japan")",
            "- AU", "- JP"},
           {R"("10.0.0.0","10.0.0.9","167772160","167772169","A1","Anonymous Proxy")"
            "\n192.0.2.0,192.0.2.255,3221225984,3221226239,US,CA,San Jose,95141,37,-121\n"
            "2001:db8::,2001:db8::ffff," +
                ipv6_numbers + ",CA,ON,Ottawa,,45,-75",
            "- US", "- CA"},
           {"192.0.2.0,192.0.2.255,,3221226239,AU,Australia\n2001:db8::,2001:db8::ffff,,,JP,Japan",
            "- AU", "- JP"},
           // IP2Location.
           {"0,16777215,-,-\n3221225984,3221226239,AU,Australia\n" + ipv6_numbers + ",JP,Japan",
            "- AU", "- JP"},
           {"3221225984,3221226239,192.0.2.0/24,64500,A\n" + ipv6_numbers + ",2001:db8::/112,1,B",
            "AS64500 -", "AS1 -"},
           // A geofeed.
           {"192.0.2.0/24,US,CA,San Jose,\n2001:db8::/112,DE,DE-BE,Berlin,", "- US", "- DE"},
           {"192.0.2.0/24,EU,DE\n2001:db8::/112,NA,US", "- DE", "- US"},
           {"192.0.2.0/24,64500,DE\n2001:db8::/112,64501,US", "AS64500 DE", "AS64501 US"},
           {"192.0.2.0,24,AS64500\n2001:db8::,112,AS64501", "AS64500 -", "AS64501 -"},
           {"network,mask,country\n192.0.2.0,24,AU\n2001:db8::/112,112,JP", "- AU", "- JP"}}) {
    EXPECT_EQ(describe(load_bytes(bytes)), two_networks(ipv4_origin, ipv6_origin)) << bytes;
  }
}

TEST(RangeTable, RefusesALayoutThatItWouldHaveToGuess) {
  for (const char* bytes :
       {"Copyright (c) MaxMind\nstartIpNum,endIpNum,locId\n16777216,16777471,17\n",
        "1.0.0.0/24,2077456,2077456,,0,0\n", "1.0.0.0/24,49518,,,0,0\n", "1.0.0.0/24,1609459200\n",
        "1.0.0.0,1.0.0.255,24,1932,Example,AU\n", "1.0.0.0,256,AU\n", "1.0.0.0,24,AU\n",
        "1.0.0.0,255.255.255.0,AU\n", "network,vlan\n10.0.0.0/24,12\n",
        "network,continent\n10.0.0.0/24,NA\n"}) {
    EXPECT_THAT(input_error_of([&] { load_bytes(bytes); }), HasSubstr("layout of this table"))
        << bytes;
  }
  EXPECT_THAT(input_error_of([] { load_bytes("10.0.0.0/8,SA,RI\n11.0.0.0/8,US,CA\n"); }),
              HasSubstr("data:2: error: the first row put a continent"));
}

TEST(RangeTable, ReadsIptoasn) {
  const NetworkTable table = load_bytes(gzip(
      "1.0.0.0\t192.0.1.255\t0\tNone\tNot routed\n192.0.2.0\t192.0.2.255\t64500\tAQ\t\"A\" B, C\n"
      "::\t2001:db7::\t0\tNone\tNot routed\n2001:db8::\t2001:db8::ffff\t64501\tUnknown\tD\n"));
  EXPECT_EQ(describe(table), two_networks("AS64500 AQ", "AS64501 -"));
  EXPECT_EQ(table.asn_names.at(64500), "\"A\" B, C");
  // The first row decides the layout, and must not turn the countries into names.
  EXPECT_THAT(input_error_of([] { load_bytes("1.0.0.0\t1.0.0.9\t1\tUSA\tA\n"); }),
              HasSubstr("\"USA\" is not a country code"));
}

TEST(RangeTable, TakesNoFailedFormulaForAComment) {
  for (const char* rows :
       {"192.0.2.0/24,64500\n#N/A,64501\n", "#N/A,64501\n192.0.2.0/24,64500\n"}) {
    EXPECT_THAT(input_error_of([&] { load_bytes(std::string("network,asn\n") + rows); }),
                HasSubstr("\"#N/A\" is not a network"));
  }
  EXPECT_EQ(load_bytes("192.0.2.0/24,64500\n#N/A here,64501\n").files.at(0).ranges, 1);
}

TEST(RangeTable, ReadsIpinfo) {
  const NetworkTable table = load_bytes(
      "network,country,country_code,continent,continent_code,asn,as_name,as_domain\n"
      "192.0.2.0/24,Antarctica,AQ,Antarctica,AN,AS64500,Example,example.com\n"
      "192.0.2.7,Antarctica,AQ,Antarctica,AN,AS64500,Example,example.com\n"
      "2001:db8::/112,\"Korea, South\",KR,Asia,AS,,,\n");
  EXPECT_EQ(describe(table), two_networks("AS64500 AQ", "- KR"));
  EXPECT_EQ(table.asn_names.at(64500), "Example");
}

TEST(RangeTable, ReadsPfx2asWithNestedPrefixesAndSeveralOrigins) {
  const NetworkTable table = load_bytes(
      "10.1.0.0\t16\t30_10_20\n10.0.0.0\t8\t1\n10.1.2.0\t24\t7,8_9\n2001:db8::\t32\t5\n");
  EXPECT_EQ(describe(table),
            ":: - -\n10.0.0.0 AS1 -\n10.1.0.0 AS30 -\n10.1.2.0 AS7 -\n10.1.3.0 AS30 -\n"
            "10.2.0.0 AS1 -\n11.0.0.0 - -\n2001:db8:: AS5 -\n2001:db9:: - -\n");
  EXPECT_EQ(table.files.at(0).format, "pfx2as");
}

TEST(RangeTable, GeoliteBlocksFindTheirLocations) {
  const std::string blocks =
      "network,geoname_id,registered_country_geoname_id,represented_country_geoname_id\n"
      "192.0.2.0/24,11,22,\n198.51.100.0/24,,22,\n203.0.113.0/24,33,,\n2001:db8::/112,22,11,\n";
  const std::string locations =
      "geoname_id,locale_code,continent_code,continent_name,country_iso_code,country_name\n"
      "11,en,AN,Antarctica,AQ,Antarctica\n22,en,EU,Europe,SE,Sweden\n33,en,EU,Europe,,\n";
  const std::string expected = two_networks("- AQ", "- SE");
  EXPECT_EQ(describe(load_files({{"a", blocks}, {"b", locations}})), expected);
  EXPECT_EQ(describe(load_files({{"a", gzip(locations)}, {"b", blocks}})), expected);

  const Scratch scratch;
  const std::vector paths{scratch.write("GeoLite2-Country-Blocks-IPv4.csv", blocks)};
  EXPECT_THAT(input_error_of([&] { load_networks(paths); }), HasSubstr("Locations-en.csv"));
  scratch.write("GeoLite2-Country-Locations-en.csv", locations);
  EXPECT_EQ(describe(load_networks(paths)), expected);

  EXPECT_THAT(input_error_of([&] { load_files({{"a", blocks + "::1,44,,"}, {"b", locations}}); }),
              HasSubstr("a:6: error: geoname_id \"44\" is not in the locations file"));
}

TEST(RangeTable, AnIpv6RangeLeavesIpv4Alone) {
  const NetworkTable table = load_bytes("::/0,64500\n");
  EXPECT_EQ(describe(table), ":: AS64500 -\n0.0.0.0 - -\n::1:0:0:0 AS64500 -\n");
}

TEST(RangeTable, ABadRowGetsFileLineAndFix) {
  for (const auto& [row, report] :
       {std::pair{"10.0.0.x,10.0.0.9,1", "\"10.0.0.x\" is not an address"},
        {"10.0.0.0,10.0.0.256,1", "\"10.0.0.256\" is not an address"},
        {"10.0.0.9,10.0.0.0,1", "the range from 10.0.0.9 to 10.0.0.0 ends before it starts"},
        {"10.0.0.0,2001:db8::,1", "the range from 10.0.0.0 to 2001:db8:: mixes"},
        {"1,340282366920938463463374607431768211456,1", "[not shown: may be a secret]"},
        {"10.0.0.0,10.0.0.9,4294967296", "\"4294967296\" is not an autonomous system number"},
        {"10.0.0.0,10.0.0.9", "the row ends before its ASN"},
        {"10.0.0.0 10.0.0.9 1", "the row ends before its last address"}}) {
    const std::string bad = std::string(row) + "\n";
    const std::string last = input_error_of([&] { load_bytes(kRangeRows + ("\n" + bad)); });
    EXPECT_THAT(last, HasSubstr(std::string("data:4: error: ") + report));
    EXPECT_THAT(last, HasSubstr("\nhint: "));
    // Not mistaken for a header.
    EXPECT_THAT(input_error_of([&] { load_bytes(bad + kRangeRows); }), HasSubstr("data:1: error"));
  }
}

TEST(RangeTable, AFileWithoutDataIsRefused) {
  for (const char* bytes : {"", "\n", "network,asn\n", "<html>\nNot Found\n", "10.0.0.0/8\n"}) {
    EXPECT_THAT(input_error_of([&] { load_bytes(bytes); }), HasSubstr("error: the ")) << bytes;
  }
  const Scratch scratch;
  const std::vector pipe{scratch.path() / "pipe"};
  ASSERT_EQ(mkfifo(pipe[0].c_str(), 0600), 0);
  EXPECT_THAT(input_error_of([&] { load_networks(pipe); }), HasSubstr("not a regular file"));
}

TEST(RangeTable, SurvivesDamage) { expect_damage_is_survived(kRangeRows); }

TEST(NetworkTable, ALaterFileWinsOnlyWithWhatItKnows) {
  const NetworkTable table =
      load_files({{"a", "10.0.0.0,10.0.0.255,1,AQ,Old\n10.1.0.0,10.1.0.0,3,AQ,Kept\n"},
                  {"b", "10.0.0.128/25,2\n10.2.0.0/16,1,New\n"},
                  {"c", "10.0.0.0/26,SE\n"}});
  EXPECT_EQ(origin_at(table, "10.0.0.63"), "AS1 SE");
  EXPECT_EQ(origin_at(table, "10.0.0.64"), "AS1 AQ");
  EXPECT_EQ(origin_at(table, "10.0.0.255"), "AS2 AQ");
  EXPECT_EQ(origin_at(table, "10.0.1.0"), "- -");
  EXPECT_EQ(table.asn_names.at(1), "New");
  EXPECT_EQ(table.asn_names.at(3), "Kept");
  EXPECT_LT(abs(system_now() - table.files.at(2).built_at), std::chrono::minutes(10));
}

TEST(Segments, FlatteningAgreesWithAScanOfTheRanges) {
  constexpr Uint128 kBase = ~Uint128{0} - 63;  // so that some ranges end at the last address
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<OriginRange> ranges(random() % 10);
    for (auto& [range, origin] : ranges) {
      const auto [low, high] = std::minmax({random() % 64, random() % 64});
      range = {{kBase + low}, {kBase + high}};
      origin.asn = static_cast<std::uint32_t>(random() % 5);
    }
    const NetworkTable table{.segments = flatten_ranges(ranges)};
    for (int offset = 0; offset < 64; ++offset) {
      const Address probe{kBase + offset};
      const OriginRange* best = nullptr;
      for (const OriginRange& each : ranges) {
        if (probe < each.range.first || each.range.last < probe) continue;
        if (best == nullptr || each.range.first > best->range.first ||
            (each.range.first == best->range.first && each.range.last <= best->range.last)) {
          best = &each;
        }
      }
      ASSERT_EQ(table.lookup(probe).asn, best ? best->origin.asn : 0) << round;
    }
  }
}

}  // namespace
}  // namespace headgate::test
