#pragma once

#include <string>

namespace headgate {

// While one lives, it gathers the warnings that libbpf and libxdp print on its thread. They print
// nothing otherwise.
class LibraryLog {
 public:
  LibraryLog();
  ~LibraryLog();
  LibraryLog(const LibraryLog&) = delete;
  LibraryLog& operator=(const LibraryLog&) = delete;

  // Why a call failed with this negative errno: in the kernel's own words where it gave any.
  [[nodiscard]] std::string explain(int error) const;
  [[nodiscard]] bool mentions(const char* words) const {
    return text_.find(words) != std::string::npos;
  }

 private:
  std::string text_;
  std::string* outer_;
};

}  // namespace headgate
