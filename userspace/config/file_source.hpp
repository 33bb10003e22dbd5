#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "config/load_policy.hpp"

namespace headgate::config {

// All that a load learns from the file system, recorded so that the load can be repeated without
// it.
class FileSource {
 public:
  enum class Others : std::uint8_t { kOnDisk, kMissing };

  FileSource() = default;
  FileSource(PolicyFiles given, Others others) : given_(std::move(given)), others_(others) {}

  // Throws InputError with no place.
  const std::string& read(const std::filesystem::path& path, std::size_t max_bytes);
  // Likewise a file or a folder, as pack_file_tree() gives it.
  const std::string& read_tree(const std::filesystem::path& root);
  // A file that exists is recorded with no bytes.
  bool exists(const std::filesystem::path& path);

  [[nodiscard]] const PolicyFiles& files() const { return files_; }
  NamedFiles& named() { return named_; }

 private:
  PolicyFiles given_;
  Others others_ = Others::kOnDisk;
  PolicyFiles files_;
  NamedFiles named_;
};

}  // namespace headgate::config
