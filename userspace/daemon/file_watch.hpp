#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

namespace headgate {

using PathSet = std::set<std::filesystem::path>;

// Notices that files have been replaced or rewritten. It polls, since that also sees through
// symbolic links, bind mounts and network filesystems. A folder changes with any file below it.
class FileWatch {
 public:
  // Each file is reported once as if it had changed, since it may have between being read and now.
  // A pipe or a device cannot be read twice, and is left out.
  void watch_only(const PathSet& files);
  void add(const std::filesystem::path& file);

  // The files that have changed, and have then been still since the call before. One that is being
  // written is thus left alone, and holds up no other.
  PathSet poll();
  // Whether the file has not changed since poll() last reported it.
  [[nodiscard]] bool is_still(const std::filesystem::path& file) const;

 private:
  using Stamp = std::array<std::int64_t, 5>;
  struct Watched {
    Stamp last_seen{};
    std::optional<Stamp> reported;
  };
  static Stamp stamp_of(const std::filesystem::path& file);
  static Stamp stamp_of_folder(const std::filesystem::path& folder);

  std::map<std::filesystem::path, Watched> files_;
};

}  // namespace headgate
