#include <bit>
#include <cstdio>
#include <random>

// libloc's headers are C only.
extern "C" {
#include <libloc/database.h>
#include <libloc/writer.h>
}

#include "base/data_file.hpp"
#include "fixtures.hpp"
#include "geo/fields.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;

template <typename Object, typename Release>
auto owned(Object* object, Release release) {
  return std::unique_ptr<Object, Release>(object, release);
}

auto libloc_context() {
  loc_ctx* context = nullptr;
  loc_new(&context);
  return owned(context, loc_unref);
}

std::string written_by_libloc() {
  const auto context = libloc_context();
  loc_writer* writer = nullptr;
  loc_writer_new(context.get(), &writer, nullptr, nullptr);
  const auto cleanup = owned(writer, loc_writer_unref);
  for (const auto& [prefix, asn, country] : {std::tuple{"10.0.0.0/8", 1, "AQ"},
                                             {"10.1.0.0/16", 0, "SE"},
                                             {"10.1.0.7/32", 2, "SE"},
                                             {"2001:db8::/32", 3, "NA"}}) {
    loc_network* network = nullptr;
    loc_writer_add_network(writer, &network, prefix);
    loc_network_set_asn(network, asn);
    loc_network_set_country_code(network, country);
    loc_network_unref(network);
  }
  loc_as* system = nullptr;
  loc_writer_add_as(writer, &system, 1);
  loc_as_set_name(system, "Example");
  loc_as_unref(system);

  const Scratch scratch;
  const auto path = scratch.path() / "location.db";
  loc_writer_write(writer, owned(std::fopen(path.c_str(), "w+"), std::fclose).get(),
                   LOC_DATABASE_VERSION_1);
  return read_data_file(path);
}

TEST(Libloc, ReadsWhatLiblocWrites) {
  const NetworkTable table = load_bytes(written_by_libloc());
  EXPECT_EQ(describe(table),
            ":: - -\n10.0.0.0 AS1 AQ\n10.1.0.0 - SE\n10.1.0.7 AS2 SE\n10.1.0.8 - SE\n"
            "10.2.0.0 AS1 AQ\n11.0.0.0 - -\n2001:db8:: AS3 NA\n2001:db9:: - -\n");
  EXPECT_EQ(table.asn_names.at(1), "Example");
  EXPECT_EQ(table.files.at(0).ranges, 4);
}

TEST(Libloc, RefusesTruncationAHoleAndAnotherVersion) {
  std::string bytes = written_by_libloc();
  for (std::size_t size = 8; size < bytes.rfind("Example"); size += 97) {
    EXPECT_THAT(input_error_of([&] { load_bytes(bytes.substr(0, size)); }), HasSubstr("cut short"));
  }
  std::string holed = bytes;
  holed.replace(bytes.find("\xff\xff\xff\xff", 8192) + 600, 24, 24, '\0');
  EXPECT_THAT(input_error_of([&] { load_bytes(holed); }), HasSubstr("part of its tree is missing"));
  bytes[7] = 2;
  EXPECT_THAT(input_error_of([&] { load_bytes(bytes); }), HasSubstr("version"));
}

TEST(Libloc, SurvivesDamage) { expect_damage_is_survived(written_by_libloc()); }

TEST(Libloc, TheSystemDatabaseAgreesWithLiblocsLookups) {
  const std::vector<std::filesystem::path> paths{"/var/lib/location/database.db"};
  ASSERT_TRUE(exists(paths[0])) << "install libloc-database";
  const NetworkTable table = load_networks(paths);
  ASSERT_GT(table.segments.size(), 100'000);

  const auto context = libloc_context();
  const auto file = owned(std::fopen(paths[0].c_str(), "r"), std::fclose);
  loc_database* database = nullptr;
  ASSERT_EQ(loc_database_new(context.get(), &database, file.get()), 0);
  const auto cleanup = owned(database, loc_database_unref);
  EXPECT_EQ(table.files.at(0).built_at,
            Instant(std::chrono::seconds(loc_database_created_at(database))));

  std::mt19937 random(1);
  for (int round = 0; round < 60'000; ++round) {
    // Anywhere in IPv4, or on either side of a boundary.
    Address probe = Address::from_ipv4(static_cast<std::uint32_t>(random()));
    if (round % 3 != 0) {
      probe = {table.segments[random() % table.segments.size()].first.bits - round % 2};
    }
    const auto raw = std::bit_cast<in6_addr>(probe.bytes());
    loc_network* network = nullptr;
    loc_database_lookup(database, &raw, &network);
    Origin expected;
    if (network != nullptr) {
      expected = {loc_network_get_asn(network),
                  parse_country(loc_network_get_country_code(network)).value_or(Country{})};
      loc_network_unref(network);
    }
    ASSERT_EQ(table.lookup(probe), expected) << to_string(probe);
  }
}

}  // namespace
}  // namespace headgate::test
