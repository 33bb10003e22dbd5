#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/gzip.hpp"

namespace headgate::replay {

// The bytes of a file or of standard input, once through, unpacked if they are gzipped.
class Input {
 public:
  // Both count the file as it is stored. The size of a pipe is 0.
  using Progress = std::function<void(std::uint64_t read_bytes, std::uint64_t size_bytes)>;

  // "-" is standard input. Throws InputError.
  Input(const std::string& path, Progress progress);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }

  // Some of what has not been consumed; empty only at the end. The first call gives the whole of a
  // small file. Valid until the next call.
  std::string_view available();
  void consume(std::size_t bytes) { unread_.remove_prefix(bytes); }

  // Why the bytes ended before the file did. Empty if they did not.
  [[nodiscard]] const std::string& damage() const { return damage_; }

 private:
  std::string_view read_stored();

  std::string name_;
  Progress progress_;
  FileDescriptor file_;
  std::optional<GzipReader> gzip_;
  std::uint64_t size_bytes_ = 0;
  std::uint64_t read_bytes_ = 0;
  std::vector<char> buffer_;
  std::string_view head_;  // read to tell the format, and not yet passed on
  std::string_view unread_;
  std::string damage_;
};

}  // namespace headgate::replay
