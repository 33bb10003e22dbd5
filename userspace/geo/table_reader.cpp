#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/text.hpp"
#include "geo/fields.hpp"
#include "geo/readers.hpp"
#include "geo/table_columns.hpp"

namespace headgate {
namespace {

using CountryByGeoname = std::unordered_map<std::string, Country>;

constexpr const char* kRowHint =
    "write rows such as 192.0.2.0,192.0.2.255,64500,Example or 192.0.2.0/24,AQ";

bool is_comment(const CsvRows& row) {
  return row.field(0).starts_with('#') && !is_spreadsheet_error(row.field(0));
}

// The rows of data in a table, past titles, comments and headers.
class TableRows {
 public:
  TableRows(std::string_view bytes, const std::string& file_name) : rows_(bytes, file_name) {
    constexpr int kMaxTitleRows = 20;
    std::vector<std::string> partial_header;
    for (int titles = 0; rows_.next();) {
      if (!is_comment(rows_) && (looks_like_data(rows_) || ++titles > kMaxTitleRows)) {
        if (!has_header_) at_row([&] { columns_ = columns_from_data(rows_, partial_header); });
        has_unread_row_ = true;
        return;
      }
      const TableColumns named = columns_from_header(rows_);
      if (named.is_locations() || (named.has_addresses() && named.has_values())) {
        columns_ = named;
        has_header_ = true;
      } else if (named.has_addresses()) {
        partial_header.assign(rows_.fields().begin(), rows_.fields().end());
      }
      if (is_comment(rows_)) continue;
      heading_.assign(rows_.fields().begin(), rows_.fields().end());
      if (has_header_) return;
    }
  }

  [[nodiscard]] const TableColumns& columns() const { return columns_; }

  // Calls `read` with each row, and gives its errors their place.
  template <typename Reader>
  void for_each(const Reader& read) {
    while (std::exchange(has_unread_row_, false) || rows_.next()) {
      // The header comes again where the files for IPv4 and IPv6 were joined.
      if (is_comment(rows_) || std::ranges::equal(rows_.fields(), heading_)) continue;
      at_row([&] { read(rows_); });
    }
  }

 private:
  template <typename Action>
  void at_row(const Action& action) const {
    try {
      action();
    } catch (const InputError& error) {
      throw InputError(rows_.location(), error.message(), error.hint());
    }
  }

  CsvRows rows_;
  TableColumns columns_;
  std::vector<std::string> heading_;
  bool has_header_ = false;
  bool has_unread_row_ = false;
};

std::string_view required_field(const CsvRows& row, std::size_t index, std::string_view what) {
  if (index < row.fields().size()) return row.field(index);
  throw InputError(fmt::format("the row ends before its {}, field {}", what, index + 1),
                   "separate fields by commas, semicolons or tabs, the same in every row; if the "
                   "file was cut short, download it again");
}

Range range_of_ends(std::string_view first_text, std::string_view last_text) {
  const auto first_number = parse_decimal_address(first_text);
  if (const auto last_number = parse_decimal_address(last_text); first_number && last_number) {
    const Uint128 offset =
        std::max(*first_number, *last_number) >> 32 == 0 ? kAllIpv4.first.bits : 0;
    return checked_range({*first_number + offset}, {*last_number + offset});
  }
  const auto first = parse_address(first_text);
  const auto last = parse_address(last_text);
  if (first && last) return checked_range(*first, *last);
  throw InputError(
      quote_unless_secret(first || first_number ? last_text : first_text) + " is not an address",
      kRowHint);
}

Range range_of_row(const CsvRows& row, const TableColumns& columns) {
  std::string text;
  if (columns.network) {
    text = required_field(row, *columns.network, "network");
  } else if (columns.length && row.field(*columns.first).find('/') != std::string_view::npos) {
    text = row.field(*columns.first);
  } else if (columns.length) {
    text = fmt::format("{}/{}", row.field(*columns.first),
                       required_field(row, *columns.length, "prefix length"));
  } else {
    return range_of_ends(row.field(*columns.first),
                         required_field(row, *columns.last, "last address"));
  }
  if (const auto prefix = parse_prefix(text)) return prefix->range();
  throw InputError(quote_unless_secret(text) + " is not a network",
                   "write an address and a length of at most 32 for IPv4, or 128 for IPv6");
}

std::uint32_t asn_of_field(std::string_view text, const TableColumns& columns) {
  std::string_view origin = text;
  if (columns.length) {
    // Of several origins, or a set of them, the first is the one seen most.
    if (origin.starts_with('{')) origin.remove_prefix(1);
    origin = origin.substr(0, origin.find_first_of("_,}"));
  }
  if (const auto asn = parse_asn(origin)) return *asn;
  if (means_unknown(text)) return 0;
  throw InputError(quote_unless_secret(text) + " is not an autonomous system number",
                   "write 64500 or AS64500, or 0 where there is none");
}

Country country_of_field(std::string_view text) {
  if (const auto country = parse_country(text)) return *country;
  if (means_unknown(text) || is_legacy_region(text)) return {};
  throw InputError(quote_unless_secret(text) + " is not a country code",
                   "use the two letters of ISO 3166-1, or nothing where it is unknown");
}

CountryByGeoname read_locations(TableRows& rows) {
  CountryByGeoname countries;
  const TableColumns& columns = rows.columns();
  rows.for_each([&](const CsvRows& row) {
    countries[std::string(row.field(*columns.geoname))] =
        country_of_field(required_field(row, *columns.country, "country"));
  });
  return countries;
}

// The caller has found the candidates, since this may run where no file can be seen.
CountryByGeoname find_locations(const std::filesystem::path& blocks,
                                std::span<const std::filesystem::path> candidates,
                                const DataFileReader& read) {
  for (const std::filesystem::path& path : candidates) {
    if (path == blocks) continue;
    const std::string bytes = read_data_file(path, read);
    if (is_libloc_database(bytes) || is_maxmind_database(bytes)) continue;
    if (TableRows rows(bytes, path.native()); rows.columns().is_locations()) {
      return read_locations(rows);
    }
  }
  throw InputError({blocks},
                   "these blocks name countries by geoname_id, and no file explains those",
                   "add the download's GeoLite2-Country-Locations-en.csv to edge.networks");
}

Country country_of_geoname(std::string_view id, const CountryByGeoname& countries) {
  if (id.empty()) return {};
  const auto match = countries.find(std::string(id));
  if (match != countries.end()) return match->second;
  throw InputError("geoname_id " + quote_unless_secret(id) + " is not in the locations file",
                   "use the blocks and the locations of one download");
}

}  // namespace

NetworkLayer read_range_table(std::string bytes, const std::string& file_name,
                              std::span<const std::filesystem::path> all_paths,
                              const DataFileReader& read) {
  TableRows rows(bytes, file_name);
  const TableColumns& columns = rows.columns();
  NetworkLayer layer{.format = std::string(columns.format())};
  if (columns.is_locations()) {
    read_locations(rows);  // for its errors; the blocks read it when they need it
    return layer;
  }
  const bool needs_locations = columns.geoname && !columns.country;
  const auto locations =
      needs_locations ? find_locations(file_name, all_paths, read) : CountryByGeoname{};

  std::vector<OriginRange> ranges;
  ranges.reserve(bytes.size() / 32);  // rows are mostly longer, so this saves regrowing
  rows.for_each([&](const CsvRows& row) {
    const Range range = range_of_row(row, columns);
    if (columns.continent && !is_continent(row.field(*columns.continent))) {
      throw InputError("the first row put a continent before its country, and this row does not",
                       "put a header above the table that names its columns");
    }
    Origin origin;
    if (columns.asn) origin.asn = asn_of_field(required_field(row, *columns.asn, "ASN"), columns);
    if (columns.country) {
      origin.country = country_of_field(required_field(row, *columns.country, "country"));
    } else if (needs_locations) {
      origin.country =
          country_of_geoname(required_field(row, *columns.geoname, "geoname_id"), locations);
    }
    if (origin.asn != 0 && columns.name && !row.field(*columns.name).empty()) {
      layer.asn_names.try_emplace(origin.asn, row.field(*columns.name));
    }
    for_each_part(range, [&](const Range& part) { ranges.push_back({part, origin}); });
    ++layer.ranges;
  });
  std::string().swap(bytes);  // so that the text and the segments are never held together
  layer.segments = flatten_ranges(std::move(ranges));
  return layer;
}

}  // namespace headgate
