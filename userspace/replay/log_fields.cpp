#include "replay/log_fields.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/text.hpp"
#include "identity/client_address.hpp"

namespace headgate::replay {

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text = trim(text.substr(word.size()));
  return word;
}

void skip_words(std::string_view& text, int count) {
  for (int word = 0; word < count; ++word) take_word(text);
}

std::optional<std::string_view> take_quoted(std::string_view& text) {
  if (!text.starts_with('"')) return std::nullopt;
  const auto is_escaped = [&](std::size_t at) {
    return (at - text.find_last_not_of('\\', at - 1)) % 2 == 0;
  };
  std::size_t end = text.find('"', 1);
  while (end != kNotFound && is_escaped(end)) end = text.find('"', end + 1);
  if (end == kNotFound) return std::nullopt;
  const std::string_view field = text.substr(1, end - 1);
  text = trim(text.substr(end + 1));
  return field;
}

std::optional<std::string_view> take_request_line(std::string_view& text) {
  const std::string_view whole = text;
  const auto field = take_quoted(text);
  if (!field || whole.substr(field->size() + 2).starts_with(' ')) return field;
  // A target has no spaces.
  const std::size_t end = whole.find("\" ", whole.find(" HTTP/"));
  if (end == kNotFound) return std::nullopt;
  text = trim(whole.substr(end + 1));
  return whole.substr(1, end - 1);
}

std::optional<int> parse_status(std::string_view text) {
  if (text == "-" || text == "0" || text == "-1") return 0;
  const auto status = parse_number<std::uint16_t>(text);
  return status && text.size() == 3 ? std::optional<int>(*status) : std::nullopt;
}

std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t mark = 0; (mark = text.find('\\')) != kNotFound && mark + 1 < text.size();) {
    plain += text.substr(0, mark);
    text.remove_prefix(mark + 1);
    std::uint8_t byte = 0;
    const bool is_hex = text.size() >= 3 && text[0] == 'x' &&
                        std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    plain += is_hex ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_hex ? 3 : 1);
  }
  return plain += text;
}

std::string_view path_of_url(std::string_view url) {
  if (url.starts_with('/')) return url;
  const std::size_t slash = url.find('/');
  if (slash == kNotFound || url.substr(slash, 2) != "//" || url[slash - 1] != ':')
    return slash == kNotFound ? url : url.substr(slash);
  const std::size_t path = url.find_first_of("/?", slash + 2);
  return path == kNotFound || url[path] == '?' ? "/" : url.substr(path);
}

bool read_peer(std::string_view hops, LoggedRequest& request) {
  const std::size_t comma = hops.rfind(',');
  const std::string_view last = comma == kNotFound ? hops : trim(hops.substr(comma + 1));
  if (!parse_hop(last)) return false;
  request.ip = last;
  if (comma != kNotFound) request.forwarded_for = hops.substr(0, comma);
  return true;
}

LineReading read_request_line(std::string_view line, LoggedRequest& request) {
  line = trim(line);
  const std::string_view method = take_word(line);
  const std::string_view target = line.substr(0, line.rfind(" HTTP/"));
  const auto in_method = [](char c) { return (c >= 'A' && c <= 'Z') || c == '-' || c == '_'; };
  if (target.empty() || method == "-" || !std::ranges::all_of(method, in_method)) return kNoRequest;
  request.method = method;
  request.path = target;
  return {};
}

}  // namespace headgate::replay
