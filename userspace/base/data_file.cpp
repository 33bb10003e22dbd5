#include "base/data_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <utility>

#include "base/file_descriptor.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

using namespace std::string_view_literals;

void require_within_limit(std::size_t bytes, const std::string& file_name) {
  if (bytes <= kMaxDataFileBytes) return;
  throw InputError({file_name}, "the file holds more than 1 GiB", "split it into several files");
}

[[noreturn]] void throw_unreadable(const std::string& file_name) {
  const int error = errno;
  throw InputError({mask_secret_name(file_name)},
                   "cannot read the file: " + std::generic_category().message(error),
                   "check the path and its permissions");
}

void require_text(std::string_view bytes, const std::string& file_name) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    throw InputError({file_name}, "the file is encoded as UTF-16", "save it as UTF-8");
  }
  for (const std::string_view magic : {"PK\3\4"sv,
                                       "\xfd"
                                       "7zXZ"sv,
                                       "BZh9"sv, "\x28\xb5\x2f\xfd"sv}) {
    if (bytes.starts_with(magic)) {
      throw InputError({file_name}, "the file is a zip, xz, bzip2 or zstd archive",
                       "unpack it; only gzip is read directly");
    }
  }
  if (bytes.find('\0') != std::string_view::npos) {
    throw InputError({file_name}, "the file is cut short, damaged or in an unknown binary format",
                     "download it again or, if it is text, save it as UTF-8");
  }
}

}  // namespace

bool has_file_extension(std::string_view name) {
  constexpr std::size_t kMaxBytes = 8;  // a JWT has dots too
  name = name.substr(0, name.find('.', name.find_last_not_of(".0123456789") + 1));
  const std::size_t dot = name.find_last_not_of("abcdefghijklmnopqrstuvwxyz");
  return dot != std::string_view::npos && name[dot] == '.' && dot + 1 < name.size() &&
         name.size() - dot - 1 <= kMaxBytes;
}

std::string mask_secret_name(const std::filesystem::path& path) {
  if (has_file_extension(path.native())) return path;
  // A key may hold slashes, so all that follows the last real folder is judged.
  std::filesystem::path folder = path.parent_path();
  std::error_code error;
  while (folder.has_relative_path() && !std::filesystem::is_directory(folder, error))
    folder = folder.parent_path();
  const std::string rest = path.lexically_relative(folder);
  const auto is_secret = [](const std::filesystem::path& part) {
    return may_be_secret(part.native());
  };
  const bool is_masked = std::ranges::any_of(std::filesystem::path(rest), is_secret) ||
                         (is_secret(rest) && rest != lowercase(rest));
  return is_masked ? folder / std::string(rest.size(), '*') : path;
}

DataFile read_from_disk(const std::filesystem::path& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat before{};
  if (!file || ::fstat(file.get(), &before) != 0) throw_unreadable(path);
  require_within_limit(before.st_size, path);

  std::string bytes;
  bytes.reserve(before.st_size);
  std::array<char, 65536> chunk;
  while (const ssize_t count = ::read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_unreadable(path);
    require_within_limit(bytes.size() + count, path);
    bytes.append(chunk.data(), count);
  }

  struct stat after{};
  if (::fstat(file.get(), &after) != 0) throw_unreadable(path);
  const bool changed = after.st_size != before.st_size ||
                       after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
                       after.st_mtim.tv_nsec != before.st_mtim.tv_nsec;
  if (changed && S_ISREG(after.st_mode)) {
    throw InputError({path}, "the file changed while it was being read",
                     "write the new file under another name, then rename it into place");
  }
  return {std::move(bytes), Instant(std::chrono::seconds(after.st_mtime))};
}

std::string read_data_file(const std::filesystem::path& path, const DataFileReader& read) {
  std::string bytes = read(path).bytes;
  if (is_gzipped(bytes)) return gunzip(bytes, path);
  return bytes;
}

std::string gunzip(std::string_view bytes, const std::string& file_name) {
  require_within_limit(bytes.size(), file_name);
  GzipReader reader([&] { return std::exchange(bytes, {}); });
  std::string unpacked;
  for (std::string_view piece; !(piece = reader.read()).empty(); unpacked += piece)
    require_within_limit(unpacked.size() + piece.size(), file_name);
  if (reader.is_damaged())
    throw InputError({file_name}, "the gzip data is cut short or damaged", "download it again");
  return unpacked;
}

TextLines::TextLines(std::string_view bytes, const std::string& file_name)
    : file_name_(file_name), rest_(bytes) {
  require_text(bytes, file_name);
  if (bytes.find('\n') >= bytes.size() - 1) terminator_ = '\r';
  if (bytes.ends_with('\n')) rest_.remove_suffix(1);
}

bool TextLines::next() {
  if (rest_.empty()) return false;
  line_ = rest_.substr(0, rest_.find(terminator_));
  rest_.remove_prefix(std::min(rest_.size(), line_.size() + 1));
  // On any line, since files get concatenated.
  line_ = without_byte_order_mark(line_);
  if (line_.ends_with('\r')) line_.remove_suffix(1);
  ++number_;
  return true;
}

Location TextLines::location() const {
  return {.file = file_name_, .line = number_, .line_text = mask_secret_words(line_)};
}

}  // namespace headgate
