#include "base/percent_encoding.hpp"

#include <charconv>

namespace headgate {

std::optional<unsigned char> escape_at_start(std::string_view text) {
  unsigned char byte = 0;
  if (text.size() < 3 || text[0] != '%' ||
      std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr != text.data() + 3)
    return std::nullopt;
  return byte;
}

std::string percent_decoded_if(std::string_view text, bool (*wanted)(unsigned char)) {
  std::string out;
  while (!text.empty()) {
    const auto byte = escape_at_start(text);
    const bool decode = byte && wanted(*byte);
    out += decode ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(decode ? 3 : 1);
  }
  return out;
}

std::string percent_decoded(std::string_view text) {
  return percent_decoded_if(text, [](unsigned char /*byte*/) { return true; });
}

}  // namespace headgate
