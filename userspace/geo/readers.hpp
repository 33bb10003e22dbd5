#pragma once

// One reader for each kind of file that load_networks() accepts. All throw InputError.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/data_file.hpp"
#include "geo/network_table.hpp"
#include "geo/segments.hpp"

namespace headgate {

// What one file says.
struct NetworkLayer {
  std::string format;
  Segments segments{NetworkSegment{}};
  AsnNames asn_names;
  std::size_t ranges = 0;
  std::optional<Instant> built_at;
};

bool is_libloc_database(std::string_view bytes);
NetworkLayer read_libloc_database(std::string_view bytes, const std::string& file_name);

// Also true of the tar archive in which MaxMind ships one.
bool is_maxmind_database(std::string_view bytes);
NetworkLayer read_maxmind_database(std::string bytes, const std::string& file_name);

// CSV or TSV. GeoLite2 blocks look for their locations file in `all_paths`, then beside themselves.
NetworkLayer read_range_table(std::string bytes, const std::string& file_name,
                              std::span<const std::filesystem::path> all_paths,
                              const DataFileReader& read = read_from_disk);

[[noreturn]] void throw_damaged_database(const std::string& file_name, std::string_view detail);

// A vendor's date, unless it is absent or absurd.
std::optional<Instant> instant_of_epoch(std::uint64_t seconds);

}  // namespace headgate
