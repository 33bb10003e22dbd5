#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/data_file.hpp"
#include "daemon/file_watch.hpp"

namespace headgate {

// Copies of the lists and tables that are in force, in the state folder.
//
// A copy is named "last-good-" and a hash of its original's path. It holds the line
// "headgate-copy-1 CHECKSUM MTIME", the path, a zero byte, and the original's bytes. One that fails
// its checksum is no copy.
class LastGoodFiles {
 public:
  explicit LastGoodFiles(std::filesystem::path folder);

  [[nodiscard]] PathSet originals() const;
  [[nodiscard]] std::optional<DataFile> read(const std::filesystem::path& original) const;

  // If the copy cannot be written, it warns and holds it in memory.
  void keep(const std::filesystem::path& original, DataFile content, Warnings& warnings);
  void forget_all_but(const PathSet& originals);

 private:
  [[nodiscard]] std::filesystem::path copy_of(const std::filesystem::path& original) const;
  void write(const std::filesystem::path& original, const DataFile& content) const;

  std::filesystem::path folder_;
  std::map<std::filesystem::path, DataFile> unwritten_;
};

}  // namespace headgate
