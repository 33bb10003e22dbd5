#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// A file or a folder of YAML files, packed into the bytes of one. It is thus read, compared, sent
// to the server and kept as a last good copy as a whole, like any other file.
namespace headgate::config {

// The regular files in and below a folder, sorted. Hidden names are left out, and with them the
// versions that a Kubernetes ConfigMap keeps behind its links. Throws InputError.
std::vector<std::filesystem::path> files_below(const std::filesystem::path& folder);

// Throws InputError with no place.
std::string pack_file_tree(const std::filesystem::path& root);

struct TreeFile {
  std::string path;
  bool is_yaml = true;  // by its name; if not, it was not read
  std::string bytes;
};
std::vector<TreeFile> unpack_file_tree(std::string_view packed);

}  // namespace headgate::config
