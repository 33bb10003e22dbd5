#include "daemon/file_watch.hpp"

#include <sys/stat.h>

#include <utility>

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
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
          status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

}  // namespace headgate
