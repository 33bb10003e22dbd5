#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/data_file.hpp"
#include "base/time.hpp"
#include "net/address.hpp"

namespace headgate {

using Country = std::array<char, 2>;  // ISO 3166-1, upper case; zeros when unknown

// Who holds an address.
struct Origin {
  std::uint32_t asn = 0;  // 0 when unknown
  Country country{};
  bool operator==(const Origin&) const = default;
};

// Holds from `first` up to the start of the next segment.
struct NetworkSegment {
  Address first;
  Origin origin;
};

struct NetworkFile {
  std::filesystem::path path;
  std::string format;
  std::size_t ranges = 0;
  Instant built_at;  // the vendor's date where the format has one, else the file's
};

using AsnNames = boost::unordered_flat_map<std::uint32_t, std::string>;

struct NetworkTable {
  // Ascending and starting at ::, so every address has one. Neighbours differ.
  std::vector<NetworkSegment> segments{NetworkSegment{}};
  AsnNames asn_names;
  std::vector<NetworkFile> files;

  [[nodiscard]] Origin lookup(Address address) const;
};

// Where two files give an ASN, or a country, for one address, the later one wins. Throws
// InputError. Nothing refers to the files afterwards, so they may be overwritten.
NetworkTable load_networks(std::span<const std::filesystem::path> paths,
                           const DataFileReader& read = read_from_disk);

}  // namespace headgate
