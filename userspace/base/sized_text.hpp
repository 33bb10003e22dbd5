#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/varint.hpp"

// A text that follows its length, as a varint.
namespace headgate {

inline void append_sized(std::string& out, std::string_view text) {
  append_varint(out, text.size());
  out += text;
}

// Removes it from the front. Nothing if it is cut short.
inline std::optional<std::string_view> take_sized(std::string_view& bytes) {
  const auto size = take_varint(bytes);
  if (!size || *size > bytes.size()) return std::nullopt;
  const std::string_view text = bytes.substr(0, *size);
  bytes.remove_prefix(*size);
  return text;
}

}  // namespace headgate
