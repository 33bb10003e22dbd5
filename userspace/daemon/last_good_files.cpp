#include "daemon/last_good_files.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <system_error>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr std::string_view kCopyFormat = "headgate-copy-1";
constexpr std::string_view kCopyPrefix = "last-good-";

struct CopyHeader {
  std::uint64_t checksum = 0;
  std::int64_t modified_at_us = 0;
  std::string original;
};

std::optional<CopyHeader> read_copy_header(std::istream& copy) {
  std::string format;
  CopyHeader header;
  copy >> format >> header.checksum >> header.modified_at_us;
  if (format != kCopyFormat || !std::getline(copy.ignore(), header.original, '\0')) return {};
  return header;
}

std::uint64_t checksum_of(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

// Empty if there is no such folder.
std::vector<std::filesystem::path> copies_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::vector<std::filesystem::path> copies;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    if (entry.path().filename().native().starts_with(kCopyPrefix)) copies.push_back(entry);
  return copies;
}

}  // namespace

LastGoodFiles::LastGoodFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

PathSet LastGoodFiles::originals() const {
  PathSet originals;
  for (const auto& path : copies_in(folder_)) {
    std::ifstream copy(path, std::ios::binary);
    if (const auto header = read_copy_header(copy)) originals.emplace(header->original);
  }
  return originals;
}

std::optional<DataFile> LastGoodFiles::read(const std::filesystem::path& original) const {
  if (const auto held = unwritten_.find(original); held != unwritten_.end()) return held->second;
  std::error_code missing;
  const std::uintmax_t size_bytes = file_size(copy_of(original), missing);
  std::ifstream copy(copy_of(original), std::ios::binary);
  const auto header = read_copy_header(copy);
  if (missing || !header || header->original != original.native()) return {};
  DataFile content{std::string(size_bytes, '\0'), Instant(Micros(header->modified_at_us))};
  copy.read(content.bytes.data(), std::ssize(content.bytes));
  content.bytes.resize(copy.gcount());
  if (checksum_of(content.bytes) != header->checksum) return {};
  return content;
}

void LastGoodFiles::keep(const std::filesystem::path& original, DataFile content,
                         Warnings& warnings) {
  try {
    write(original, content);
    unwritten_.erase(original);
  } catch (const std::system_error& error) {
    warnings.push_back(fmt::format("a restart will find no current copy of {} to fall back on: {}",
                                   printable(original.native()), error.what()));
    unwritten_[original] = std::move(content);
  }
}

void LastGoodFiles::forget_all_but(const PathSet& originals) {
  std::erase_if(unwritten_, [&](const auto& held) { return !originals.contains(held.first); });
  PathSet wanted;
  for (const auto& original : originals) wanted.insert(copy_of(original));
  std::error_code ignored;
  for (const auto& path : copies_in(folder_))
    if (!wanted.contains(path)) std::filesystem::remove(path, ignored);
}

std::filesystem::path LastGoodFiles::copy_of(const std::filesystem::path& original) const {
  return folder_ / fmt::format("{}{:016x}", kCopyPrefix, checksum_of(original.native()));
}

void LastGoodFiles::write(const std::filesystem::path& original, const DataFile& content) const {
  using std::filesystem::perms;
  const std::filesystem::path draft = folder_ / fmt::format("{}new", kCopyPrefix);
  std::ofstream copy(draft, std::ios::binary);
  if (copy) permissions(draft, perms::owner_read | perms::owner_write);
  copy << kCopyFormat << ' ' << checksum_of(content.bytes) << ' '
       << content.modified_at.time_since_epoch().count() << '\n'
       << original.native() << '\0' << content.bytes;
  copy.close();
  if (!copy) {
    const int error = errno;
    std::filesystem::remove(draft);  // on a full disk it holds the last room
    throw std::system_error(error, std::generic_category(),
                            "cannot write " + printable(draft.native()));
  }
  std::filesystem::rename(draft, copy_of(original));
}

}  // namespace headgate
