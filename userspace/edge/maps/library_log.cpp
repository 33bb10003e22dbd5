#include "edge/maps/library_log.hpp"

#include <bpf/libbpf.h>
#include <xdp/libxdp.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace headgate {
namespace {

thread_local std::string* gathered_warnings = nullptr;

int gather_warning(const char* format, va_list arguments) {
  char* text = nullptr;
  if (gathered_warnings == nullptr || ::vasprintf(&text, format, arguments) < 0) return 0;
  *gathered_warnings += text;
  std::free(text);
  return 0;
}

}  // namespace

LibraryLog::LibraryLog() : outer_(std::exchange(gathered_warnings, &text_)) {
  libbpf_set_print([](libbpf_print_level level, const char* format, va_list arguments) {
    return level == LIBBPF_WARN ? gather_warning(format, arguments) : 0;
  });
  libxdp_set_print([](libxdp_print_level level, const char* format, va_list arguments) {
    return level == LIBXDP_WARN ? gather_warning(format, arguments) : 0;
  });
}

LibraryLog::~LibraryLog() { gathered_warnings = outer_; }

std::string LibraryLog::explain(int error) const {
  const std::string reason = std::generic_category().message(-error);
  constexpr std::string_view kFromKernel = "Kernel error message: ";
  if (const std::size_t at = text_.rfind(kFromKernel); at != std::string::npos) {
    const std::size_t start = at + kFromKernel.size();
    return printable(text_.substr(start, text_.find('\n', start) - start)) + " (" + reason + ")";
  }
  // The verifier's verdict is at the end of its log.
  constexpr std::size_t kTailBytes = 1500;
  const std::size_t start = text_.size() > kTailBytes ? text_.size() - kTailBytes : 0;
  return text_.empty() ? reason : reason + "\n" + std::string(trim(text_.substr(start)));
}

}  // namespace headgate
