#include "geo/source_list.hpp"

#include "fixtures.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

using testing::HasSubstr;

std::string entry_text(const SourceEntry& entry) {
  if (const auto* asn = std::get_if<Asn>(&entry)) return "AS" + std::to_string(asn->number);
  if (const auto* country = std::get_if<Country>(&entry)) return {country->data(), 2};
  return to_string(std::get<Range>(entry).first) + "-" + to_string(std::get<Range>(entry).last);
}

std::string entries_of(std::string_view bytes) {
  std::string found;
  parse_source_list(bytes, "list", [&](const SourceEntry& entry, std::string_view, std::size_t) {
    found += entry_text(entry) + " ";
  });
  return found;
}

TEST(SourceEntry, ReadsEveryKind) {
  for (const auto& [text, expected] : {std::pair{"192.0.2.1", "192.0.2.1-192.0.2.1"},
                                       {" 2001:db8::/126 ", "2001:db8::-2001:db8::3"},
                                       {"192.0.2.1 - 192.0.2.9", "192.0.2.1-192.0.2.9"},
                                       {"as4294967295", "AS4294967295"},
                                       {"Country: aq", "AQ"}}) {
    EXPECT_EQ(entry_text(parse_source_entry(text)), expected);
  }
}

TEST(SourceEntry, AMistakeGetsItsFix) {
  for (const auto& [text, fix] : {std::pair{"64500", "\"AS64500\""},
                                  {"AQ", "\"country:AQ\""},
                                  {"country:UK", "\"country:GB\""},
                                  {"country:France", "ISO 3166-1"},
                                  {"AS0", "from 1 to"},
                                  {"AS4294967296", "from 1 to"},
                                  {"10.0.0.0/33", "0 to 32"},
                                  {"10.0.0.9-10.0.0.1", "lower address first"},
                                  {"::1-10.0.0.1", "each family"},
                                  {"example.com", "192.0.2.0/24"}}) {
    const std::string_view entry = text;
    EXPECT_THAT(input_error_of([&] { parse_source_entry(entry); }), HasSubstr(fix)) << text;
  }
}

TEST(SourceList, EveryFormGivesTheSameEntries) {
  for (const char* bytes : {
           "10.0.0.0/8\nAS64500\n",
           "10.0.0.0/8\n{\"asn\": \"AS64500\"}\n",
           "#\n# netset\n#\n10.0.0.0/8  # bogon\n\n\tAS64500",
           "; Spamhaus DROP List\n10.0.0.0/8 ; SBL1\nAS64500 ; US | EXAMPLE\n",
           "\xef\xbb\xbfNetwork,\r\n\"10.0.0.0/8\",\r\n,\r\nAS64500,\r\n",
           R"({"cidr":"10.0.0.0/8","sblid":"SBL1","rir":"arin"}
              {"asn":64500,"rir":"arin","domain":"example.com","cc":"US","asname":"A;B#"}
              {"type":"metadata","timestamp":1,"records":2})",
       }) {
    EXPECT_EQ(entries_of(bytes), "10.0.0.0-10.255.255.255 AS64500 ") << bytes;
    EXPECT_EQ(entries_of(gzip(bytes)), entries_of(bytes));
  }
  EXPECT_EQ(entries_of("# nothing today\n"), "");
}

TEST(SourceList, GivesTheTextAndLineOfAnEntry) {
  const Scratch scratch;
  testing::MockFunction<void(const SourceEntry&, std::string_view, std::size_t)> visit;
  EXPECT_CALL(visit, Call(testing::_, "10.1.2.3/8", 3));
  read_source_list(scratch.write("list.gz", gzip("# a\n\n10.1.2.3/8 ; b\n")),
                   visit.AsStdFunction());
}

TEST(SourceList, ABadLineGetsItsPlace) {
  for (const auto& [text, report] :
       {std::pair{"1.2.3.4\n\n1.2.3\n", "list:3: error: \"1.2.3\" is not an address"},
        {"Not Found", "list:1: error:"},
        {"1.2.3.4\n#N/A\n", "list:2: error: \"#N/A\" is not"},
        {"#REF!,\n", "list:1: error: \"#REF!\" is not"},
        {"\"1.2.3.4\"\n\"#N/A\"\n", "list:2: error: \"#N/A\" is not"},
        {"\"#VALUE!\";\"\"\n", "list:1: error: \"#VALUE!\" is not"},
        {"1.2.3.4,5.6.7.8", "list:1: error:"},
        {"{\"cidr\":\"1.2.3.0/24\"}\n{\"cidr\":\"1.2",
         "list:2: error: the line is not a whole JSON"},
        {"{\"net\":1}", "list:1: error: the record names no network"}}) {
    const std::string_view bytes = text;
    EXPECT_THAT(input_error_of([&] { entries_of(bytes); }), HasSubstr(report));
  }
}

}  // namespace
}  // namespace headgate::test
