#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>

#include "base/file_descriptor.hpp"

namespace headgate {

// For files that headgate wrote, which have no maximum size. Throws errno as "cannot ACTION".
inline std::string read_to_end(const FileDescriptor& file, std::string_view action) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw_errno(action);
  std::string bytes;
  if (S_ISREG(status.st_mode)) bytes.reserve(status.st_size);
  std::array<char, 65536> chunk;
  while (const ssize_t count = ::read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) throw_errno(action);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  return bytes;
}

}  // namespace headgate
