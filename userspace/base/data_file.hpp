#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/gzip.hpp"
#include "base/input_error.hpp"
#include "base/time.hpp"

namespace headgate {

// Of one file, packed or unpacked.
inline constexpr std::size_t kMaxDataFileBytes = std::size_t{1} << 30;

struct DataFile {
  std::string bytes;  // as stored, so perhaps gzipped
  Instant modified_at;
};

// A private copy, because a mapping would fault when somebody truncates the file. Throws
// InputError, also if the file changes meanwhile.
DataFile read_from_disk(const std::filesystem::path& path);
// A short word after the last dot, or before numbers as in access.log.1.
bool has_file_extension(std::string_view name);
// For the message that it cannot be read: a name without an extension may be a misplaced key.
std::string mask_secret_name(const std::filesystem::path& path);

// Where data files come from. The daemon has one that gives a bad file's last good version.
using DataFileReader = std::function<DataFile(const std::filesystem::path&)>;

// The file's content, unpacked if it is gzipped. Throws InputError.
std::string read_data_file(const std::filesystem::path& path,
                           const DataFileReader& read = read_from_disk);

// Throws InputError.
std::string gunzip(std::string_view bytes, const std::string& file_name);

// The lines of a text, whether they end in LF, CRLF or CR, without a byte-order mark.
class TextLines {
 public:
  // The bytes must outlive the object. Throws InputError if they are not text.
  TextLines(std::string_view bytes, const std::string& file_name);

  // False at the end.
  bool next();

  [[nodiscard]] std::string_view text() const { return line_; }
  [[nodiscard]] std::size_t number() const { return number_; }
  [[nodiscard]] Location location() const;

 private:
  std::string file_name_;
  std::string_view rest_;
  std::string_view line_;
  std::size_t number_ = 0;
  char terminator_ = '\n';
};

}  // namespace headgate
