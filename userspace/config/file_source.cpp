#include "config/file_source.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <array>

#include "base/file_descriptor.hpp"
#include "base/text.hpp"
#include "config/file_tree.hpp"

namespace headgate::config {

const std::string& FileSource::read(const std::filesystem::path& path, std::size_t max_bytes) {
  if (const auto found = files_.find(path.string()); found != files_.end()) return found->second;
  const auto unreadable = [&](int error) {
    return InputError(fmt::format("cannot read {}: {}", printable(path.string()),
                                  std::generic_category().message(error)));
  };
  if (auto given = given_.extract(path.string()))
    return files_.insert(std::move(given)).position->second;
  if (others_ == Others::kMissing) throw unreadable(ENOENT);

  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw unreadable(errno);
  std::string bytes;
  std::array<char, 16384> chunk;
  while (const ssize_t got = ::read(file.get(), chunk.data(), chunk.size())) {
    if (got < 0 && errno != EINTR) throw unreadable(errno);
    if (got > 0) bytes.append(chunk.data(), got);
    if (bytes.size() > max_bytes) {
      throw InputError(
          fmt::format("{} is larger than {} MiB", printable(path.string()), max_bytes >> 20));
    }
  }
  return files_[path.string()] = std::move(bytes);
}

const std::string& FileSource::read_tree(const std::filesystem::path& root) {
  if (others_ == Others::kOnDisk && !given_.contains(root) && !files_.contains(root))
    files_.emplace(root, pack_file_tree(root));
  return read(root, 0);
}

bool FileSource::exists(const std::filesystem::path& path) {
  std::error_code ignored;
  if (given_.contains(path.string()) ||
      (others_ == Others::kOnDisk && std::filesystem::is_regular_file(path, ignored)))
    files_.try_emplace(path.string());
  return files_.contains(path.string());
}

}  // namespace headgate::config
