// IPFire's location database, version 1: a header, then sections of big-endian records.
//
// It is read here and not through libloc, whose enumerator maps the file and trusts the depth of
// its tree. The tests compare this reader with libloc's lookups.

#include <boost/endian/conversion.hpp>

#include "base/input_error.hpp"
#include "geo/fields.hpp"
#include "geo/readers.hpp"

namespace headgate {
namespace {

constexpr std::string_view kLiblocMagic = "LOCDBXX";

class LiblocReader {
 public:
  LiblocReader(std::string_view bytes, const std::string& file_name)
      : bytes_(bytes), file_name_(file_name) {}

  NetworkLayer read() && {
    if (number_at(bytes_, 4) % 256 != 1) {
      throw InputError({file_name_}, "this version of the libloc format is unknown",
                       "use a database in version 1 of the format");
    }
    layer_.built_at = instant_of_epoch(std::uint64_t{number_at(bytes_, kCreatedAt)} << 32 |
                                       number_at(bytes_, kCreatedAt + 4));
    networks_ = section(kNetworksSection);
    nodes_ = section(kTreeSection);
    section(kCountriesSection);  // not needed, but the file may be cut short there
    read_names(section(kSystemsSection), section(kStringsSection));

    unvisited_nodes_ = nodes_.size() / kNodeBytes;
    layer_.segments.reserve(2 * (networks_.size() / kNetworkBytes) + 1);
    walk(0, 0, 0, {});
    if (unvisited_nodes_ != 0) throw_damaged_database(file_name_, "part of its tree is missing");
    return std::move(layer_);
  }

 private:
  // Offsets in the header. A section is an offset and a length.
  static constexpr std::size_t kCreatedAt = 8;
  static constexpr std::size_t kSystemsSection = 28;
  static constexpr std::size_t kNetworksSection = 36;
  static constexpr std::size_t kTreeSection = 44;
  static constexpr std::size_t kCountriesSection = 52;
  static constexpr std::size_t kStringsSection = 60;

  static constexpr std::size_t kSystemBytes = 8;    // number, offset of the name
  static constexpr std::size_t kNetworkBytes = 12;  // country, padding, ASN, flags
  static constexpr std::size_t kNodeBytes = 12;     // two children (0: none), network
  static constexpr std::uint32_t kNoNetwork = 0xffffffff;

  std::string_view slice(std::string_view area, std::size_t offset, std::size_t length) const {
    if (offset + length > area.size()) throw_damaged_database(file_name_, "it points past its end");
    return {area.data() + offset, length};
  }

  [[nodiscard]] std::uint32_t number_at(std::string_view area, std::size_t offset) const {
    return boost::endian::load_big_u32(
        reinterpret_cast<const unsigned char*>(slice(area, offset, 4).data()));
  }

  std::string_view section(std::size_t header_offset) const {
    return slice(bytes_, number_at(bytes_, header_offset), number_at(bytes_, header_offset + 4));
  }

  void read_names(std::string_view systems, std::string_view strings) {
    constexpr std::size_t kMaxNameBytes = 256;
    for (std::size_t offset = 0; offset < systems.size(); offset += kSystemBytes) {
      const char* const start = slice(strings, number_at(systems, offset + 4), 1).data();
      std::string_view name = std::string_view(start, strings.end()).substr(0, kMaxNameBytes);
      name = name.substr(0, name.find('\0'));
      if (!name.empty()) layer_.asn_names.try_emplace(number_at(systems, offset), name);
    }
  }

  // The longest prefix wins whole, as in libloc's own lookup.
  void walk(std::uint32_t index, Uint128 first, int depth, Origin origin) {
    if (depth > 128 || unvisited_nodes_-- == 0) {
      throw_damaged_database(file_name_, "its tree has a loop");
    }
    const std::string_view node = slice(nodes_, index * kNodeBytes, kNodeBytes);
    if (const std::uint32_t network = number_at(node, 8); network != kNoNetwork) {
      const std::string_view record = slice(networks_, network * kNetworkBytes, kNetworkBytes);
      origin = {number_at(record, 4), parse_country(record.substr(0, 2)).value_or(Country{})};
      ++layer_.ranges;
    }
    for (const unsigned bit : {0U, 1U}) {
      const Uint128 half = depth < 128 ? first | Uint128{bit} << (127 - depth) : first;
      if (const std::uint32_t child = number_at(node, 4 * bit)) {
        walk(child, half, depth + 1, origin);
      } else {
        append_segment(layer_.segments, {half}, origin);
      }
    }
  }

  std::string_view bytes_;
  const std::string& file_name_;
  std::string_view networks_;
  std::string_view nodes_;
  std::size_t unvisited_nodes_ = 0;
  NetworkLayer layer_{.format = "libloc"};
};

}  // namespace

bool is_libloc_database(std::string_view bytes) { return bytes.starts_with(kLiblocMagic); }

NetworkLayer read_libloc_database(std::string_view bytes, const std::string& file_name) {
  return LiblocReader(bytes, file_name).read();
}

}  // namespace headgate
