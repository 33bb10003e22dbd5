#include "base/csv_rows.hpp"

#include "support/inputs.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;

// "LINE:FIELD|FIELD " for each row.
std::string rows_of(std::string_view bytes) {
  std::string text;
  for (CsvRows rows(bytes, "keys.csv"); rows.next();) {
    text += std::to_string(rows.line()) + ":";
    for (const std::string_view field : rows.fields()) text += std::string(field) + "|";
    text.back() = ' ';
  }
  return text;
}

TEST(CsvRows, EverySavedFormGivesTheSameRows) {
  for (const char* bytes :
       {"a,b\nc,d\n", "a,b\nc,d", "a;b\r\nc;d\r\n", "a\tb\rc\td\r", "a , b\n c,d \n\n",
        "\xef\xbb\xbf\"a\",\"b\"\n\"c\", \"d\"\n", "a,b\nc,d\n,\n\"\",\"\"\n"}) {
    EXPECT_EQ(rows_of(bytes), "1:a|b 2:c|d ") << bytes;
  }
  EXPECT_EQ(rows_of(""), "");
}

TEST(CsvRows, QuotedFieldsKeepSeparatorsQuotesAndLineBreaks) {
  EXPECT_EQ(rows_of("\n\"a,b\",\"say \"\"x\"\"\"\n\"two\nlines\",\nlast,5\" disk\n"),
            "2:a,b|say \"x\" 3:two\nlines| 5:last|5\" disk ");
}

TEST(CsvRows, ATitleOrALaterCommaDoesNotChooseTheSeparator) {
  EXPECT_EQ(rows_of("Keys, May\na;b\nc;d,e\n"), "1:Keys, May 2:a|b 3:c|d,e ");
  EXPECT_EQ(rows_of("a\t1,2,3\n"), "1:a|1,2,3 ");
}

TEST(CsvRows, AStrayQuoteBetweenTabsIsText) {
  EXPECT_EQ(rows_of("a\t\"Foo\" Ltd\nb\t\"open\nc\td\n"), "1:a|\"Foo\" Ltd 2:b|\"open 3:c|d ");
}

TEST(CsvRows, AnOpenQuoteIsRefusedAtItsLineWithoutShowingIt) {
  const std::string error = input_error_of([] { rows_of("a,b\nsecret,\"open\nc,\"d\"\n"); });
  EXPECT_THAT(error, HasSubstr("keys.csv:2: error: a quoted field is not closed"));
  EXPECT_THAT(error, Not(HasSubstr("secret")));
}

TEST(CsvRows, NamesWhatIsNotText) {
  EXPECT_THAT(input_error_of([] { rows_of(std::string("\xff\xfex\0", 4)); }), HasSubstr("UTF-16"));
  EXPECT_THAT(input_error_of([] { rows_of("PK\3\4"); }), HasSubstr("unpack it"));
  EXPECT_THAT(input_error_of([] { rows_of(std::string(5000, ',')); }), HasSubstr("4096 fields"));
}

TEST(DataFile, UnpacksGzipAndRefusesAnyPartOfIt) {
  const Scratch scratch;
  const std::string packed = gzip("first\n");
  EXPECT_EQ(read_data_file(scratch.write("joined", packed + gzip("second\n"))), "first\nsecond\n");
  for (std::size_t size = 2; size < packed.size(); ++size) {
    EXPECT_THAT(input_error_of([&] { gunzip(packed.substr(0, size), "x"); }),
                HasSubstr("cut short"));
  }
}

TEST(DataFile, NamesWhyItCannotBeRead) {
  const Scratch scratch;
  EXPECT_THAT(input_error_of([&] { read_data_file(scratch.path() / "absent"); }),
              HasSubstr("absent: error: cannot read the file: No such file"));
  const auto huge = scratch.write("huge", "");
  std::filesystem::resize_file(huge, kMaxDataFileBytes + 1);
  EXPECT_THAT(input_error_of([&] { read_data_file(huge); }), HasSubstr("more than 1 GiB"));
}

}  // namespace
}  // namespace headgate::test
