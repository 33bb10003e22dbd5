#include "daemon/file_watch.hpp"

#include <sys/stat.h>

#include <utility>

#include <boost/container_hash/hash.hpp>

#include "base/input_error.hpp"
#include "config/file_tree.hpp"

namespace headgate {

void FileWatch::watch_only(const PathSet& files) {
  files_.clear();
  for (const auto& file : files) add(file);
}

void FileWatch::add(const std::filesystem::path& file) {
  std::error_code missing;
  if (!std::filesystem::is_other(file, missing)) files_.try_emplace(file, Watched{stamp_of(file)});
}

PathSet FileWatch::poll() {
  PathSet settled;
  for (auto& [file, watched] : files_) {
    const Stamp seen_before = std::exchange(watched.last_seen, stamp_of(file));
    if (watched.last_seen != seen_before || watched.reported == watched.last_seen) continue;
    watched.reported = watched.last_seen;
    settled.insert(file);
  }
  return settled;
}

bool FileWatch::is_still(const std::filesystem::path& file) const {
  const auto watched = files_.find(file);
  return watched != files_.end() && watched->second.reported == stamp_of(file);
}

FileWatch::Stamp FileWatch::stamp_of(const std::filesystem::path& file) {
  // A missing file leaves zeros. The change time, unlike the modification time, cannot be set.
  struct stat status{};
  ::stat(file.c_str(), &status);
  if (S_ISDIR(status.st_mode)) return stamp_of_folder(file);
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
          status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

FileWatch::Stamp FileWatch::stamp_of_folder(const std::filesystem::path& folder) {
  std::size_t hash = 1;
  try {
    for (const auto& file : config::files_below(folder)) {
      boost::hash_combine(hash, file.native());
      boost::hash_combine(hash, stamp_of(file));
    }
  } catch (const InputError&) {
    return {};  // as for a missing file: whoever reads it says why
  }
  return {static_cast<std::int64_t>(hash)};
}

}  // namespace headgate
