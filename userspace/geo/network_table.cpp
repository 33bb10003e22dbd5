#include "geo/network_table.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/data_file.hpp"
#include "geo/parser_process.hpp"
#include "geo/readers.hpp"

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

// Where the locations of GeoLite2 blocks may be: among the tables, or beside the blocks.
std::vector<std::filesystem::path> locations_candidates(
    const std::filesystem::path& blocks, std::span<const std::filesystem::path> all_paths) {
  std::vector<std::filesystem::path> candidates(all_paths.begin(), all_paths.end());
  const std::string name = blocks.filename();
  for (const char* ending : {"-Locations-en.csv", "-Locations-en.csv.gz"}) {
    const auto beside = blocks.parent_path() / (name.substr(0, name.find("-Blocks")) + ending);
    if (std::error_code ignored; is_regular_file(beside, ignored)) candidates.push_back(beside);
  }
  return candidates;
}

struct LayerCounts {
  std::size_t ranges = 0;
  Instant built_at;  // the epoch if it is not known
};

struct AsnNameSize {
  std::uint32_t asn = 0;
  std::uint32_t bytes = 0;
};

void send_layer(ParserStream& stream, const NetworkLayer& layer) {
  std::vector<AsnNameSize> sizes;
  std::string names;
  for (const auto& [asn, name] : layer.asn_names) {
    sizes.push_back({asn, static_cast<std::uint32_t>(name.size())});
    names += name;
  }
  stream.send(layer.format);
  stream.send(layer.segments);
  stream.send(std::array{LayerCounts{layer.ranges, layer.built_at.value_or(Instant())}});
  stream.send(names);
  stream.send(sizes);
}

NetworkLayer receive_layer(ParserStream& stream) {
  NetworkLayer layer{stream.receive<std::string>(), stream.receive<Segments>()};
  const auto counts = stream.receive<std::vector<LayerCounts>>();
  stream.require(counts.size() == 1 && !layer.segments.empty() &&
                 layer.segments[0].first == Address{} &&
                 std::ranges::adjacent_find(layer.segments, std::greater_equal(),
                                            [](const NetworkSegment& segment) {
                                              return segment.first.bits;
                                            }) == layer.segments.end());
  layer.ranges = counts[0].ranges;
  if (counts[0].built_at != Instant()) layer.built_at = counts[0].built_at;
  const auto names = stream.receive<std::string>();
  for (std::size_t at = 0; const auto& [asn, bytes] : stream.receive<std::vector<AsnNameSize>>()) {
    stream.require(bytes <= names.size() - at);
    layer.asn_names.try_emplace(asn, names, at, bytes);
    at += bytes;
  }
  return layer;
}

// The parser can open nothing, so it asks for other files by name; an empty name ends that.
NetworkLayer read_layer_isolated(std::string bytes, const std::filesystem::path& path,
                                 std::span<const std::filesystem::path> others,
                                 const DataFileReader& read) {
  const auto parser = [&](ParserStream& stream) {
    const NetworkLayer layer = read_layer(std::move(bytes), path, others, [&](const auto& wanted) {
      stream.send(wanted.native());
      return DataFile{stream.receive<std::string>()};
    });
    stream.send(std::string());
    send_layer(stream, layer);
  };
  NetworkLayer layer;
  run_isolated(path, parser, [&](ParserStream& stream) {
    std::string().swap(bytes);
    for (std::string wanted; !(wanted = stream.receive<std::string>()).empty();) {
      stream.require(std::ranges::count(others, std::filesystem::path(wanted)) != 0);
      stream.send(read(wanted).bytes);
    }
    layer = receive_layer(stream);
  });
  return layer;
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
    NetworkLayer layer = (parsers_are_isolated() ? read_layer_isolated : read_layer)(
        std::move(bytes), path, locations_candidates(path, paths), read);
    require_origins(layer, path);
    table.segments = overlay_segments(std::move(table.segments), std::move(layer.segments));
    layer.asn_names.merge(table.asn_names);
    table.asn_names = std::move(layer.asn_names);
    table.files.push_back({path, layer.format, layer.ranges, layer.built_at.value_or(modified_at)});
  }
  return table;
}

}  // namespace headgate
