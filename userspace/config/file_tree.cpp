#include "config/file_tree.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "config/document.hpp"
#include "config/file_source.hpp"

namespace headgate::config {
namespace {

// It also ends a loop of links.
constexpr std::size_t kMaxTreeEntries = 4096;
constexpr std::size_t kMaxTreeBytes = 16 << 20;

bool has_yaml_name(const std::filesystem::path& file) {
  const std::string extension = lowercase(file.extension().native());
  return extension == ".yaml" || extension == ".yml" || extension == ".json" || extension.empty();
}

}  // namespace

std::vector<std::filesystem::path> files_below(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::vector<fs::path> files;
  std::error_code error;
  std::size_t seen = 0;
  for (fs::recursive_directory_iterator entry(
           folder, fs::directory_options::follow_directory_symlink, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (++seen > kMaxTreeEntries) {
      throw InputError(
          fmt::format("{} holds over {} files", printable(folder.native()), kMaxTreeEntries));
    }
    std::error_code dangling;
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(dangling)) {
      files.push_back(entry->path());
    }
  }
  if (error)
    throw InputError(
        fmt::format("cannot read {}: {}", printable(folder.native()), error.message()));
  std::ranges::sort(files);
  return files;
}

std::string pack_file_tree(const std::filesystem::path& root) {
  std::error_code reported_by_read;
  const bool is_folder = is_directory(root, reported_by_read);
  json::object files;
  std::size_t total_bytes = 0;
  for (const auto& file : is_folder ? files_below(root) : std::vector{root}) {
    json::value& bytes = files[file.native()];
    if (is_folder && !has_yaml_name(file)) continue;
    bytes = FileSource().read(file, kMaxDocumentBytes);
    total_bytes += bytes.get_string().size();
    if (total_bytes > kMaxTreeBytes) {
      throw InputError(
          fmt::format("{} holds over {} MiB", printable(root.native()), kMaxTreeBytes >> 20));
    }
  }
  return json::serialize(files);
}

std::vector<TreeFile> unpack_file_tree(std::string_view packed) {
  json::parse_options options;
  options.allow_invalid_utf8 = true;
  const json::value unpacked = json::parse(packed, {}, options);
  std::vector<TreeFile> files;
  for (const auto& file : unpacked.as_object())
    files.push_back({std::string(file.key()), !file.value().is_null(), text_of(file.value())});
  return files;
}

}  // namespace headgate::config
