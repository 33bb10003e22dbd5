#include "fuzz/targets.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

namespace headgate::fuzz {

MemoryFile::MemoryFile(std::string_view bytes) : file_(memfd_create("input", MFD_CLOEXEC)) {
  if (!file_ || write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw_errno("make a file");
}

void require(bool holds, std::string_view property, std::source_location where) {
  if (holds) return;
  throw std::logic_error(
      fmt::format("{}:{}: it does not hold that {}", where.file_name(), where.line(), property));
}

void require_safe_message(const InputError& error) {
  const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7f; };
  require(std::ranges::none_of(std::string_view(error.what()), is_control),
          "an error holds no control characters");
}

}  // namespace headgate::fuzz
