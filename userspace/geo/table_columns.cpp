#include "geo/table_columns.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <set>

#include "base/text.hpp"
#include "geo/fields.hpp"

namespace headgate {
namespace {

bool consists_of(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool is_decimal(std::string_view text) { return consists_of(text, "0123456789"); }

// "Start IP", "start_ip" and "startIp" are one name.
std::string column_key(std::string_view heading) {
  std::string key = lowercase(heading);
  std::erase_if(key, [](char c) { return std::string_view(" _-#").find(c) != std::string::npos; });
  return key;
}

constexpr int kSampledRows = 100;

[[noreturn]] void refuse_layout(const std::string& reason) {
  throw InputError(
      "the layout of this table is unclear: " + reason,
      "put a header above it that names the columns, from network, start, end, length, "
      "asn, name and country");
}

// 255.255.240.0, which as the end of a range would take in most of the Internet.
bool is_netmask(std::string_view text) {
  const auto address = text.starts_with("255.") ? parse_address(text) : std::nullopt;
  return address && address->is_ipv4() && std::has_single_bit(~address->ipv4() + 1) &&
         ~address->ipv4() != 0;
}

TableColumns address_columns(const CsvRows& row) {
  if (row.field(0).find('/') != std::string_view::npos) return {.network = 0};
  if (!parse_address(row.field(0))) return {.first = 0, .last = 1};
  if (is_netmask(row.field(1))) refuse_layout("field 2 looks like a netmask");
  const auto number = parse_asn(row.field(1));
  if (is_decimal(row.field(1))) {
    if (consists_of(row.field(2), "0123456789_,{}") || parse_asn(row.field(2)))
      return {.first = 0, .length = 1};
    if (number && (*number <= 128 || *number % 256 == 0) && parse_country(row.field(2)))
      refuse_layout("field 2 could be a prefix length, a count of addresses or an ASN");
  }
  if (number || parse_country(row.field(1))) return {.network = 0};
  return {.first = 0, .last = 1};
}

// After its two ends, legacy GeoIP gives a range again in decimal, and IP2Location as a CIDR.
std::size_t repeated_range_fields(const CsvRows& row) {
  const auto is_same = [&](std::size_t text, std::size_t decimal) {
    const auto address = parse_address(row.field(text));
    return address && parse_decimal_address(row.field(decimal)) ==
                          (address->is_ipv4() ? address->ipv4() : address->bits);
  };
  // One is enough, so that a damaged row is not read in another way. But 0 is also the ASN of none.
  if (is_same(1, 3) || is_same(3, 1) || (is_same(0, 2) && row.field(2) != "0")) return 2;
  return row.field(2).find('/') != std::string_view::npos && parse_prefix(row.field(2)) ? 1 : 0;
}

bool has_no_values(const CsvRows& row, std::size_t value) {
  return row.fields().size() > value &&
         std::ranges::all_of(row.fields().subspan(value),
                             [](std::string_view field) { return field.empty() || field == "-"; });
}

// Any number parses as an ASN, so the rest of the row has to bear that out.
void require_asn_layout(const CsvRows& row, std::size_t value, bool is_named_otherwise) {
  // IANA has assigned none between these; GeoNames' ids and Unix times lie there.
  constexpr std::uint32_t kEndOfPublicAsns = 1'000'000;
  constexpr std::uint32_t kFirstPrivateAsn = 4'200'000'000;
  const auto number = parse_asn(row.field(value));
  if (!number || !is_decimal(row.field(value))) return;
  const auto rest = row.fields().subspan(value + 1);
  const auto next = std::ranges::find_if_not(rest, &std::string_view::empty);
  if (is_named_otherwise || (next != rest.end() && is_decimal(*next)) ||
      (*number >= kEndOfPublicAsns && *number < kFirstPrivateAsn))
    refuse_layout(fmt::format("the number in field {} may not be an ASN", value + 1));
}

// A last field of two letters can be a name, such as "HP", but not in row after row.
bool holds_countries(CsvRows row, std::size_t index) {
  std::set<Country> seen;
  for (int rows = 0; rows < kSampledRows; ++rows) {
    if (const auto country = parse_country(row.field(index)))
      seen.insert(*country);
    else if (!means_unknown(row.field(index)))
      return false;
    if (!row.next()) break;
  }
  return seen.size() > 1;
}

}  // namespace

std::string_view TableColumns::format() const {
  if (is_locations()) return "locations";
  if (length) return "pfx2as";
  return network ? "networks" : "ranges";
}

TableColumns columns_from_header(const CsvRows& row) {
  std::vector<std::string> keys;
  for (const std::string_view heading : row.fields()) keys.push_back(column_key(heading));
  // Earlier names win: IPinfo has both "country_code" and, for the name, "country".
  const auto find = [&](std::initializer_list<std::string_view> names) -> TableColumns::Index {
    for (const std::string_view name : names) {
      const auto match = std::ranges::find(keys, name);
      if (match != keys.end()) return match - keys.begin();
    }
    return {};
  };
  TableColumns columns{
      .network = find({"network", "cidr", "prefix", "subnet", "route", "range"}),
      .first = find({"start", "startip", "ipstart", "rangestart", "iprangestart", "first",
                     "firstip", "from", "ipfrom", "startipnum", "beginipnum"}),
      .last = find({"end", "endip", "ipend", "rangeend", "iprangeend", "last", "lastip", "to",
                    "ipto", "endipnum"}),
      .length = find({"length", "prefixlength", "prefixlen", "mask", "masklength", "netmask"}),
      .asn = find({"asn", "autonomoussystemnumber", "asnumber", "as", "origin"}),
      .name = find({"autonomoussystemorganization", "asname", "asorganization", "asdescription",
                    "organization", "organisation", "org", "name", "description"}),
      .country = find({"countrycode", "countryisocode", "cc", "country"}),
      .geoname = find({"geonameid"}),
  };
  if (columns.first && columns.last) {
    columns.network = columns.length = std::nullopt;
  } else if (columns.length) {
    if (!columns.first) columns.first = columns.network ? columns.network : find({"address", "ip"});
    columns.network = std::nullopt;
  }
  return columns;
}

TableColumns columns_from_data(const CsvRows& first_row, std::span<const std::string> heading) {
  TableColumns columns = address_columns(first_row);
  std::size_t value = columns.network ? 1 : 2;
  if (columns.last) value += repeated_range_fields(first_row);

  // IP2Location starts with ranges of which it knows nothing.
  CsvRows row = first_row;
  for (int rows = 1; has_no_values(row, value); ++rows) {
    if (rows < kSampledRows && row.next()) continue;
    row = first_row;
    break;
  }
  const std::string value_name = value < heading.size() ? column_key(heading[value]) : "";
  if (parse_country(row.field(value)) || is_legacy_region(row.field(value))) {
    // DB-IP's city table puts the continent first.
    if (is_continent(row.field(value)) && parse_country(row.field(value + 1))) {
      columns.continent = value++;
    } else if (std::ranges::any_of(std::array{"continent", "region", "state"}, [&](auto word) {
                 return value_name.find(word) != std::string::npos;
               })) {
      refuse_layout(fmt::format("the header says that field {} is no country", value + 1));
    }
    columns.country = value;
    return columns;
  }

  if (!columns.length) require_asn_layout(row, value, !value_name.empty());
  columns.asn = value;
  // In iptoasn's table a name follows the country.
  const std::string_view second = row.field(value + 1);
  const bool has_country =
      row.field(value + 2).empty()
          ? holds_countries(row, value + 1)
          : row.separator() == '\t' || parse_country(second) || means_unknown(second);
  if (has_country) columns.country = value + 1;
  columns.name = has_country ? value + 2 : value + 1;
  return columns;
}

bool is_continent(std::string_view field) {
  constexpr auto kCodes =
      std::to_array<std::string_view>({"AF", "AN", "AS", "EU", "NA", "OC", "SA"});
  return std::ranges::count(kCodes, field) != 0 || means_unknown(field);
}

bool looks_like_data(const CsvRows& row) {
  const std::string_view start = row.field(0).substr(0, row.field(0).find_first_of(" /"));
  return parse_address(start) || std::ranges::any_of(row.fields(), [](std::string_view field) {
           return parse_prefix(field) || parse_asn(field) || consists_of(field, "0123456789./");
         });
}

bool is_legacy_region(std::string_view field) {
  return field == "A1" || field == "A2" || field == "O1";
}

bool means_unknown(std::string_view field) {
  constexpr auto kSpellings = std::to_array<std::string_view>({"", "-", "None", "Unknown", "ZZ"});
  return std::ranges::any_of(
      kSpellings, [&](std::string_view spelling) { return equal_ignoring_case(field, spelling); });
}

}  // namespace headgate
