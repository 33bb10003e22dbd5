#include "base/input_error.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace headgate {
namespace {

// Control characters become spaces, not escapes, so that the columns still line up.
std::string excerpt(const Location& where) {
  constexpr std::size_t kShownBytes = 200;
  std::string line = where.line_text.substr(0, kShownBytes);
  for (char& c : line) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ') c = ' ';
    if (byte >= 0x7f) c = '?';
  }
  std::string text = fmt::format("\n{:>4} | {}", where.line, line);
  if (where.column == 0 || where.column > line.size()) return text;
  const std::size_t width = std::clamp<std::size_t>(where.width, 1, line.size() - where.column + 1);
  return text + fmt::format("\n     | {:{}}^{:~<{}}", "", where.column - 1, "", width - 1);
}

std::string word_report(const Location& where, const std::string& message,
                        const std::string& hint) {
  std::string text = where.file.empty() ? "" : to_string(where) + ": ";
  text += "error: " + message;
  if (!where.line_text.empty()) text += excerpt(where);
  if (!hint.empty()) text += "\nhint: " + hint;
  return text;
}

}  // namespace

std::string to_string(const Location& where) {
  std::string text = printable(where.file);
  if (where.line != 0) text += fmt::format(":{}", where.line);
  if (where.line != 0 && where.column != 0) text += fmt::format(":{}", where.column);
  return text;
}

InputError::InputError(const std::string& message, const std::string& hint)
    : InputError(Location{}, message, hint) {}

InputError::InputError(const Location& where, const std::string& message, const std::string& hint)
    : std::runtime_error(word_report(where, message, hint)), message_(message), hint_(hint) {}

InputError::InputError(Worded /*unused*/, const std::string& report)
    : std::runtime_error(report), message_(report) {}

InputError InputError::relayed(const std::string& report, const std::string& message,
                               const std::string& hint) {
  InputError error(Worded{}, report);
  if (!message.empty()) error.message_ = message;
  error.hint_ = hint;
  return error;
}

}  // namespace headgate
