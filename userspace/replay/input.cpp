#include "replay/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "base/input_error.hpp"

namespace headgate::replay {
namespace {

constexpr std::size_t kChunkBytes = 64 * 1024;

std::string read_failure() {
  return "cannot read the file: " + std::generic_category().message(errno);
}

}  // namespace

Input::Input(const std::string& path, Progress progress)
    : name_(path == "-" ? "standard input" : path),
      progress_(std::move(progress)),
      file_(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0)
    throw InputError({name_}, read_failure(), "check the path and its permissions");
  if (S_ISREG(status.st_mode)) size_bytes_ = status.st_size;
  buffer_.resize(kChunkBytes);
  head_ = read_stored();
  if (is_gzipped(head_)) gzip_.emplace([this] { return read_stored(); });
}

// Fills the buffer, since a pipe may give less than it takes to tell a format.
std::string_view Input::read_stored() {
  if (!head_.empty()) return std::exchange(head_, {});
  std::size_t filled = 0;
  for (ssize_t count = 1; count > 0 && filled < buffer_.size();) {
    count = ::read(file_.get(), buffer_.data() + filled, buffer_.size() - filled);
    if (count < 0) damage_ = read_failure();
    if (count > 0) filled += count;
  }
  progress_(read_bytes_ += filled, size_bytes_);
  return {buffer_.data(), filled};
}

std::string_view Input::available() {
  if (!unread_.empty() || !damage_.empty()) return unread_;
  unread_ = gzip_ ? gzip_->read() : read_stored();
  if (gzip_ && gzip_->is_damaged() && damage_.empty())
    damage_ = "the gzip data is cut short or damaged";
  return unread_;
}

}  // namespace headgate::replay
