#include <archive.h>
#include <archive_entry.h>
#include <maxminddb.h>
#include <sys/mman.h>

#include <memory>
#include <unordered_map>
#include <utility>

#include "base/file_descriptor.hpp"
#include "base/input_error.hpp"
#include "geo/fields.hpp"
#include "geo/readers.hpp"

namespace headgate {
namespace {

bool is_tar_archive(std::string_view bytes) {
  constexpr std::size_t kTarBlockBytes = 512;
  constexpr std::size_t kMagicOffset = 257;
  return bytes.size() >= kTarBlockBytes && bytes.substr(kMagicOffset).starts_with("ustar") &&
         bytes.substr(0, kMagicOffset).find('\0') != std::string_view::npos;
}

void extract_database(std::string_view tar, const FileDescriptor& file,
                      const std::string& file_name) {
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                      archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_format_tar(reader.get());
  int status = archive_read_open_memory(reader.get(), tar.data(), tar.size());
  for (archive_entry* entry = nullptr; status == ARCHIVE_OK || status == ARCHIVE_WARN;) {
    const char* name = entry != nullptr ? archive_entry_pathname(entry) : nullptr;
    if (name != nullptr && std::string_view(name).ends_with(".mmdb")) {
      // A sparse member can claim any size.
      if (std::cmp_less(archive_entry_size(entry), tar.size()) &&
          archive_read_data_into_fd(reader.get(), file.get()) == ARCHIVE_OK)
        return;
      break;
    }
    status = archive_read_next_header(reader.get(), &entry);
  }
  if (status != ARCHIVE_EOF) throw_damaged_database(file_name, "its tar archive is not whole");
  throw InputError({file_name}, "the tar archive holds no .mmdb file",
                   "unpack it, and name the file with the data");
}

void copy_database(std::string_view bytes, const FileDescriptor& file) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0) throw_errno("copy a database to memory");
    bytes.remove_prefix(count);
  }
}

class MaxmindReader {
 public:
  MaxmindReader(const FileDescriptor& file, const std::string& file_name) : file_name_(file_name) {
    const std::string path = "/proc/self/fd/" + std::to_string(file.get());
    check(MMDB_open(path.c_str(), MMDB_MODE_MMAP, &database_));
  }
  ~MaxmindReader() { MMDB_close(&database_); }
  MaxmindReader(const MaxmindReader&) = delete;
  MaxmindReader& operator=(const MaxmindReader&) = delete;

  NetworkLayer read() && {
    layer_.built_at = instant_of_epoch(database_.metadata.build_epoch);
    // Writers may share a subtree among a few prefixes, but a loop must not keep us for ever.
    visits_left_ = 8 * std::uint64_t{database_.metadata.node_count};

    const Branch root{.type = MMDB_RECORD_TYPE_SEARCH_NODE};
    const bool has_ipv6 = database_.metadata.ip_version == 6;
    Branch ipv4_root = root;
    for (int depth = 0; has_ipv6 && depth < kIpv4Depth && ipv4_root.is_node(); ++depth) {
      ipv4_root = children(ipv4_root)[0];
    }
    Segments ipv4{NetworkSegment{}};
    walk(ipv4_root, kAllIpv4.first.bits, kIpv4Depth, ipv4);
    append_segment(ipv4, {kAllIpv4.last.bits + 1}, {});

    // IPv4 lives at ::/96, and ::ffff:0:0/96, 2001::/32 and 2002::/16 may lead to it again.
    if (ipv4_root.is_node()) skipped_node_ = ipv4_root.node;
    Segments ipv6{NetworkSegment{}};
    if (has_ipv6) walk(root, 0, 0, ipv6);
    layer_.segments = overlay_segments(std::move(ipv6), std::move(ipv4));
    return std::move(layer_);
  }

 private:
  static constexpr int kIpv4Depth = 96;

  struct Branch {
    std::uint8_t type;
    std::uint64_t node = 0;
    MMDB_entry_s record{};
    [[nodiscard]] bool is_node() const { return type == MMDB_RECORD_TYPE_SEARCH_NODE; }
  };

  void check(int status) const {
    if (status != MMDB_SUCCESS) throw_damaged_database(file_name_, MMDB_strerror(status));
  }

  [[nodiscard]] std::array<Branch, 2> children(const Branch& parent) const {
    MMDB_search_node_s node{};
    check(MMDB_read_node(&database_, static_cast<std::uint32_t>(parent.node), &node));
    return {{{node.left_record_type, node.left_record, node.left_record_entry},
             {node.right_record_type, node.right_record, node.right_record_entry}}};
  }

  void walk(const Branch& branch, Uint128 first, int depth, Segments& segments) {
    if (branch.type == MMDB_RECORD_TYPE_INVALID) check(MMDB_CORRUPT_SEARCH_TREE_ERROR);
    if (branch.type == MMDB_RECORD_TYPE_DATA) {
      ++layer_.ranges;
      return append_segment(segments, {first}, origin_of(branch.record));
    }
    if (!branch.is_node() || branch.node == skipped_node_) {
      return append_segment(segments, {first}, {});
    }
    if (depth == 128 || visits_left_-- == 0) check(MMDB_CORRUPT_SEARCH_TREE_ERROR);
    const auto [zero, one] = children(branch);
    walk(zero, first, depth + 1, segments);
    walk(one, first | Uint128{1} << (127 - depth), depth + 1, segments);
  }

  // A number or a string as text; empty for anything else.
  [[nodiscard]] std::string member(MMDB_entry_s record, const char* key,
                                   const char* inner_key = nullptr) const {
    const std::array<const char*, 3> path{key, inner_key, nullptr};
    MMDB_entry_data_s value{};
    const int status = MMDB_aget_value(&record, &value, path.data());
    if (status == MMDB_LOOKUP_PATH_DOES_NOT_MATCH_DATA_ERROR) return {};
    check(status);
    if (!value.has_data) return {};
    switch (value.type) {
      case MMDB_DATA_TYPE_UTF8_STRING:
        return {value.utf8_string, value.data_size};
      case MMDB_DATA_TYPE_UINT16:
        return std::to_string(value.uint16);
      case MMDB_DATA_TYPE_UINT32:
        return std::to_string(value.uint32);
      case MMDB_DATA_TYPE_INT32:
        return std::to_string(value.int32);
      case MMDB_DATA_TYPE_UINT64:
        return std::to_string(value.uint64);
      default:
        return {};
    }
  }

  // MaxMind's and DB-IP's keys come first, then IPinfo's.
  Origin origin_of(const MMDB_entry_s& record) {
    const auto [known, is_new] = origins_.try_emplace(record.offset);
    Origin& origin = known->second;
    if (!is_new) return origin;

    auto asn = parse_asn(member(record, "autonomous_system_number"));
    if (!asn) asn = parse_asn(member(record, "asn"));
    auto country = parse_country(member(record, "country", "iso_code"));
    if (!country) country = parse_country(member(record, "country_code"));
    if (!country) country = parse_country(member(record, "country"));
    origin = {asn.value_or(0), country.value_or(Country{})};

    for (const char* key : {"autonomous_system_organization", "as_name", "name"}) {
      if (origin.asn == 0 || layer_.asn_names.contains(origin.asn)) break;
      std::string name = member(record, key);
      if (!name.empty()) layer_.asn_names.emplace(origin.asn, std::move(name));
    }
    return origin;
  }

  const std::string& file_name_;
  MMDB_s database_{};
  std::uint64_t visits_left_ = 0;
  std::optional<std::uint64_t> skipped_node_;
  std::unordered_map<std::uint32_t, Origin> origins_;  // by offset: networks share records
  NetworkLayer layer_{.format = "mmdb"};
};

}  // namespace

bool is_maxmind_database(std::string_view bytes) {
  constexpr std::string_view kMetadataMarker = "\xab\xcd\xefMaxMind.com";
  constexpr std::size_t kMaxMetadataBytes = 128 << 10;
  const std::size_t tail = bytes.size() - std::min(bytes.size(), kMaxMetadataBytes);
  return is_tar_archive(bytes) || bytes.find(kMetadataMarker, tail) != std::string_view::npos;
}

NetworkLayer read_maxmind_database(std::string bytes, const std::string& file_name) {
  // libmaxminddb can only map a file, so it gets one that nobody else can truncate.
  const FileDescriptor copy(::memfd_create("headgate-mmdb", MFD_CLOEXEC));
  if (!copy) throw_errno("create a file in memory");
  if (is_tar_archive(bytes))
    extract_database(bytes, copy, file_name);
  else
    copy_database(bytes, copy);
  std::string().swap(bytes);
  return MaxmindReader(copy, file_name).read();
}

}  // namespace headgate
