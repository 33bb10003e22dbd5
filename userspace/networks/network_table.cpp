#include "networks/network_table.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "networks/data_file.hpp"
#include "networks/readers.hpp"

namespace headgate {
namespace {

NetworkLayer read_layer(std::string bytes, const std::filesystem::path& path,
                        std::span<const std::filesystem::path> all_paths,
                        const DataFileReader& read) {
  if (is_gzipped(bytes)) bytes = gunzip(bytes, path);
  if (is_libloc_database(bytes)) return read_libloc_database(bytes, path);
  if (is_maxmind_database(bytes)) return read_maxmind_database(std::move(bytes), path);
  return read_range_table(std::move(bytes), path, all_paths, read);
}

// An empty file is what a download that has just begun, or failed, looks like.
void require_origins(const NetworkLayer& layer, const std::filesystem::path& path) {
  const bool has_origins = layer.segments.size() > 1 || layer.segments[0].origin != Origin{};
  if (has_origins || layer.format == "locations") return;
  throw InputError({path}, "the file gives no address an ASN or a country",
                   "use a libloc or MaxMind-format database, or a table with rows such as "
                   "192.0.2.0,192.0.2.255,64500; if it was cut short, download it again");
}

}  // namespace

void throw_damaged_database(const std::string& file_name, std::string_view detail) {
  throw InputError({file_name}, fmt::format("the database is cut short or damaged: {}", detail),
                   "download it again");
}

std::optional<Instant> instant_of_epoch(std::uint64_t seconds) {
  constexpr std::uint64_t kYear2200 = 7'258'118'400;
  if (seconds == 0 || seconds > kYear2200) return {};
  return Instant(std::chrono::seconds(seconds));
}

Origin NetworkTable::lookup(Address address) const {
  const auto after = std::ranges::partition_point(
      segments, [&](const NetworkSegment& segment) { return segment.first.bits <= address.bits; });
  return std::prev(after)->origin;
}

NetworkTable load_networks(std::span<const std::filesystem::path> paths,
                           const DataFileReader& read) {
  NetworkTable table;
  for (const std::filesystem::path& path : paths) {
    // A pipe would block the daemon, and could not be read again on a reload.
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
      throw InputError({path}, "this is not a regular file", "name the file with the data");
    }
    auto [bytes, modified_at] = read(path);
    NetworkLayer layer = read_layer(std::move(bytes), path, paths, read);
    require_origins(layer, path);
    table.segments = overlay_segments(std::move(table.segments), std::move(layer.segments));
    layer.asn_names.merge(table.asn_names);
    table.asn_names = std::move(layer.asn_names);
    table.files.push_back({path, layer.format, layer.ranges, layer.built_at.value_or(modified_at)});
  }
  return table;
}

}  // namespace headgate
