#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace headgate {

// Absent unless all of the text is one number that the type can hold. No spaces, and no plus sign.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

inline std::optional<std::uint16_t> parse_port(std::string_view text) {
  return parse_number<std::uint16_t>(text);
}

}  // namespace headgate
