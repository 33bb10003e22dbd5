#include "geo/parser_process.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>

#include "geo/source_list.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

bool has_dropped_privileges = false;

class IsolatedParsers : public testing::Test {
 protected:
  void SetUp() override {
    isolate_parsers([] { has_dropped_privileges = true; });
  }
  void TearDown() override { isolate_parsers(nullptr); }
};

TEST_F(IsolatedParsers, RunWithoutPrivilegesOrDescriptors) {
  const auto parser = [](ParserStream& stream) {
    stream.send(std::vector<int>{has_dropped_privileges, ::fcntl(STDERR_FILENO, F_GETFD)});
  };
  run_isolated("list.txt", parser, [](ParserStream& stream) {
    EXPECT_THAT(stream.receive<std::vector<int>>(), testing::ElementsAre(1, -1));
  });
  EXPECT_FALSE(has_dropped_privileges);
}

TEST_F(IsolatedParsers, ADeathIsAnErrorOfTheFile) {
  const auto run = [] {
    run_isolated(
        "list.txt", [](ParserStream&) { std::_Exit(EXIT_FAILURE); },
        [](ParserStream& stream) { stream.receive<std::string>(); });
  };
  EXPECT_THAT(run, ThrowsMessage<InputError>(HasSubstr("list.txt: error: the process")));
}

TEST_F(IsolatedParsers, ListsComeBackWithTheirLinesAndErrors) {
  std::vector<std::string> seen;
  const auto note = [&](const SourceEntry& entry, std::string_view text, std::size_t line) {
    seen.push_back(std::to_string(line) + " " + std::string(text) + " " +
                   std::to_string(entry.index()));
  };
  const ListSummary summary =
      parse_source_list("# title\n::\nAS64500\ncountry:AQ", "list.txt", note);
  EXPECT_THAT(seen, testing::ElementsAre("2 :: 0", "3 AS64500 1", "4 country:AQ 2"));
  EXPECT_THAT(summary, testing::FieldsAre(3, true));
  EXPECT_THAT([&] { parse_source_list("192.0.2.1\noops\n", "list.txt", note); },
              ThrowsMessage<InputError>(HasSubstr("list.txt:2")));
}

TEST_F(IsolatedParsers, TablesComeBackWholeAndFindTheirLocations) {
  Scratch folder;
  folder.write("Geo-Locations-en.csv", "geoname_id,country_iso_code\n1,AQ\n");
  const std::vector paths{
      folder.write("asn.csv", "192.0.2.0/24,64500,First\n2001:db8::/32,64501,Second\n"),
      folder.write("Geo-Blocks-IPv4.csv", "network,geoname_id\n192.0.2.0/25,1\n")};
  const NetworkTable table = load_networks(paths);
  EXPECT_EQ(table.lookup(*parse_address("192.0.2.1")), (Origin{64500, {'A', 'Q'}}));
  EXPECT_EQ(table.asn_names.at(64501), "Second");
  EXPECT_EQ(table.files.at(0).ranges, 2);
}

}  // namespace
}  // namespace headgate::test
