#pragma once

// Which column of a CSV or TSV file holds what.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/csv_rows.hpp"

namespace headgate {

struct TableColumns {
  using Index = std::optional<std::size_t>;

  // The addresses: `network`, or `first` and `last`, or `first` and `length`.
  Index network;
  Index first;
  Index last;
  Index length;

  Index asn;
  Index name;
  Index country;
  Index continent;  // only where it was inferred, so that each row can bear that out
  Index geoname;    // a key into GeoLite2's locations file

  [[nodiscard]] bool has_addresses() const { return network || (first && (last || length)); }
  [[nodiscard]] bool has_values() const { return asn || country || geoname; }
  [[nodiscard]] bool is_locations() const { return !has_addresses() && geoname && country; }
  [[nodiscard]] std::string_view format() const;
};

// Those that the row names, if it is a header.
TableColumns columns_from_header(const CsvRows& row);

// For a file with no header that we know, from its first rows of data. `heading` is a header that
// names the addresses but no value, if there is one. Throws InputError with no place if the rows
// could be read in more ways than one.
TableColumns columns_from_data(const CsvRows& first_row, std::span<const std::string> heading);

// Whether the row is data, however faulty, and so cannot be skipped as a title or a header.
bool looks_like_data(const CsvRows& row);

bool is_continent(std::string_view field);

// Legacy GeoIP's codes for anonymous proxies, satellite providers and "other".
bool is_legacy_region(std::string_view field);

// How vendors write "no value".
bool means_unknown(std::string_view field);

}  // namespace headgate
