#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/data_file.hpp"
#include "fuzz/targets.hpp"
#include "geo/readers.hpp"
#include "geo/source_list.hpp"

namespace headgate::fuzz {
namespace {

// A table may look for another file beside itself, and must find none.
constexpr const char* kTableName = "/nonexistent/ranges.csv";

void check_order(const Segments& segments) {
  require(!segments.empty() && segments.front().first == Address{}, "segments start at ::");
  for (std::size_t i = 1; i < segments.size(); ++i) {
    require(segments[i - 1].first < segments[i].first, "segments ascend");
    require(segments[i - 1].origin != segments[i].origin, "neighbours differ");
  }
}

bool same_segments(const Segments& left, const Segments& right) {
  return std::ranges::equal(left, right, [](const auto& one, const auto& other) {
    return one.first == other.first && one.origin == other.origin;
  });
}

// Last row first, and each within one family.
std::string as_table(const Segments& segments) {
  std::string table = "start_ip,end_ip,asn,country\n";
  Address last{~Uint128{0}};
  for (std::size_t left = segments.size(); left > 0; --left) {
    const NetworkSegment& segment = segments[left - 1];
    const auto& [asn, country] = segment.origin;
    const auto add = [&](Address from, Address to) {
      from = std::max(from, segment.first);
      to = std::min(to, last);
      if (from > to) return;
      table += fmt::format("{},{},{},{}\n", to_string(from), to_string(to), asn,
                           std::string_view(country.data(), country == Country{} ? 0 : 2));
    };
    add({0}, {kAllIpv4.first.bits - 1});
    add(kAllIpv4.first, kAllIpv4.last);
    add({kAllIpv4.last.bits + 1}, last);
    last = {segment.first.bits - 1};
  }
  return table;
}

bool check_networks(std::string_view bytes) {
  const auto layer = unless_refused([&] {
    return is_libloc_database(bytes) ? read_libloc_database(bytes, kTableName)
                                     : read_range_table(std::string(bytes), kTableName, {});
  });
  if (!layer) return false;
  const Segments& segments = layer->segments;
  check_order(segments);
  require(same_segments(read_range_table(as_table(segments), kTableName, {}).segments, segments),
          "a table round-trips");
  require(same_segments(overlay_segments(segments, segments), segments),
          "naming a file twice changes nothing");
  return layer->ranges != 0;
}

bool check_block_list(std::string_view bytes) {
  const auto read = [](std::string_view list) {
    std::string entries;
    parse_source_list(list, "list.txt", [&](const SourceEntry& entry, std::string_view text, auto) {
      require(parse_source_entry(text).index() == entry.index(), "an entry comes with its text");
      if (const auto* range = std::get_if<Range>(&entry))
        entries += fmt::format("{}-{}\n", to_string(range->first), to_string(range->last));
      else if (const auto* asn = std::get_if<Asn>(&entry))
        entries += fmt::format("AS{}\n", asn->number);
      else
        entries += "country:" + std::string(std::get<Country>(entry).data(), 2) + "\n";
    });
    return entries;
  };
  const auto entries = unless_refused([&] { return read(bytes); });
  // A CIDR may enclose both families, which a pair of ends may not.
  if (const auto again = unless_refused([&] { return read(entries.value_or("")); }))
    require(*again == entries.value_or(""), "a list round-trips");
  return entries && !entries->empty();
}

bool check_published_list(std::string_view bytes) {
  const auto read = [bytes](const ListOptions& options) {
    return unless_refused([&] {
      std::vector<Range> ranges;
      const auto add = [&](const SourceEntry& entry, std::string_view, std::size_t) {
        if (const auto* range = std::get_if<Range>(&entry)) ranges.push_back(*range);
      };
      parse_source_list(bytes, "list.txt", add, options);
      return ranges;
    });
  };
  const auto all = read({ListUse::kDeny});
  for (const Range& picked :
       read({ListUse::kProxies, {"a*"}, {"r"}}).value_or(std::vector<Range>()))
    require(!all || std::ranges::count(*all, picked) > 0, "a choice adds nothing");
  const bool allows = read({ListUse::kAllow}).has_value();
  return check_block_list(bytes) || allows || all;
}

bool check_range_file(std::string_view bytes) {
  const bool is_list = check_block_list(bytes);
  return check_networks(bytes) || is_list;
}

// 8000::/1 is AS64500 in AQ.
std::string small_libloc_database() {
  std::string bytes("LOCDBXX\1");
  constexpr std::uint32_t kNone = 0xffffffff;
  const auto add = [&](std::initializer_list<std::uint32_t> numbers) {
    for (const std::uint32_t number : numbers) {
      for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
    }
  };
  add({0, 1'700'000'000, 0, 0, 0});                  // the date, and whose it is
  add({68, 8, 76, 12, 88, 24, 112, 0, 112, 8});      // the sections
  add({64500, 0, 'A' << 24 | 'Q' << 16, 64500, 0});  // a system and a network
  add({0, 1, kNone, 0, 0, 0});                       // the tree
  return bytes.append("Example").append(1, '\0');
}

bool check_maxmind_database(std::string_view stored) {
  const auto layer = unless_refused([&] {
    std::string bytes = is_gzipped(stored) ? gunzip(stored, kTableName) : std::string(stored);
    return read_maxmind_database(std::move(bytes), kTableName);
  });
  if (layer) check_order(layer->segments);
  return layer.has_value();
}

// 128.0.0.0/1 is AS64500. A value's first byte has its type in three bits, and its size in five.
std::string small_maxmind_database() {
  using namespace std::string_literals;
  std::string bytes = "\0\0\1\0\0\x11"s + std::string(16, '\0');
  const auto add = [&](std::string_view key, const std::string& value) {
    bytes.append(1, static_cast<char>(0x40 | key.size())).append(key).append(value);
  };
  bytes += '\xe1';
  add("autonomous_system_number", "\xc2\xfb\xf4");
  bytes += "\xab\xcd\xefMaxMind.com\xe9";
  add("node_count", "\xc1\1");
  add("record_size", "\xa1\x18");
  add("ip_version", "\xa1\4");
  add("database_type", "\x41t");
  add("languages", "\0\4"s);
  add("binary_format_major_version", "\xa1\2");
  add("binary_format_minor_version", "\xa0");
  add("build_epoch", "\1\2\1");
  add("description", "\xe0");
  return bytes;
}

std::string in_tar_archive(const std::string& database) {
  std::string header = "a.mmdb";
  header.resize(512);
  header.replace(124, 11, fmt::format("{:011o}", database.size()));
  header.replace(257, 7, "ustar  ").replace(148, 8, 8, ' ');
  header.replace(148, 7, fmt::format("{:07o}", std::accumulate(header.begin(), header.end(), 0)));
  return (header + database).append(512 - database.size(), '\0');
}

}  // namespace

Target published_lists() {
  return {
      "published_lists",
      check_published_list,
      {R"({"prefixes":[{"ip_prefix":"192.0.2.0/24","region":"r","service":"A"}],"ipv6_prefixes":[]})",
       R"({"syncToken":"1","prefixes":[{"ipv6Prefix":"2001:db8::/32","service":"a","scope":"r"}]})",
       R"({"values":[{"name":"a.R","properties":{"region":"r","addressPrefixes":["::1"]}}]})",
       R"({"result":{"ipv4_cidrs":["192.0.2.0/24"]}})", R"({"addresses":["192.0.2.0/24"]})",
       R"({"hooks":["192.0.2.0/24"],"api":["::1"],"ssh_keys":["x"]})",
       "allow 192.0.2.1;\ndeny 192.0.2.0/24; deny ::/1;\nallow all;\n",
       "deny ::1;\nallow ::/8; # ours\nset_real_ip_from 10.0.0.0/8;\ndeny all;\n"},
      {"null", "[]", "{}", "\"\"", ",", ";", "\n", "allow ", "deny ", "all", "/0", "ffff:"}};
}

Target maxmind_databases() {
  const std::string database = small_maxmind_database();
  return {"maxmind_databases",
          check_maxmind_database,
          {database, in_tar_archive(database)},
          {"\xe1", "\x20", "\107country", "\x48iso_code", "\103asn", "\x1f\x8b\x08"}};
}

Target range_files() {
  return {"range_files",
          check_range_file,
          {"192.0.2.0,192.0.2.255,64500,\"Example, Inc.\"\n2001:db8::,2001:db8::ff,64501,Other\n",
           "network,autonomous_system_number,autonomous_system_organization\r\n10.0.0.0/8,1,A\r\n",
           "3221225984\t3221226239\t64500\tAQ\tExample\n", "192.0.2.0\t24\t64500_64501\n",
           "10.0.0.0/8;AQ\n10.1.0.0/16;FR\n::/8;ZZ\n",
           "# a list\n192.0.2.0/24 ; SBL1\nAS64500\ncountry:AQ\n2001:db8::1-2001:db8::9\n",
           "{\"cidr\":\"192.0.2.0/24\"}\n{\"asn\":64500}\n{\"type\":\"metadata\"}\n",
           small_libloc_database()},
          {"\n", "\r\n", ",", "\t", "\"", "/0", "::", "::ffff:", "255.255.255.255", "4294967296",
           "geoname_id", "country_iso_code", "start_ip,end_ip,", "sep=;\n", "\xef\xbb\xbf"}};
}

}  // namespace headgate::fuzz

// Debian 12's libmaxminddb leaks when MMDB_open() refuses a file's description, which in the daemon
// happens in a short-lived process. The unit tests of geo/ have no such suppression.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libmaxminddb.so"; }
