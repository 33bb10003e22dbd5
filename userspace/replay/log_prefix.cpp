#include "replay/log_prefix.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "identity/client_address.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

// In a pattern, 9 is a digit, A a capital and a a small letter.
bool starts_like(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text.substr(0, pattern.size()), pattern, [](char c, char wanted) {
    if (wanted == '9') return c >= '0' && c <= '9';
    if (wanted == 'A') return c >= 'A' && c <= 'Z';
    return wanted == 'a' ? c >= 'a' && c <= 'z' : c == wanted;
  });
}

std::string_view without_color(std::string_view text) {
  while (text.starts_with("\x1b[") && text.find('m') != kNotFound)
    text = trim(text.substr(text.find('m') + 1));
  return text;
}

// "nginx:" or "haproxy[12]:", but not "unix:" or "2001:db8::".
bool is_syslog_tag(std::string_view word) {
  return word.ends_with(':') && word.find('"') == kNotFound && !parse_hop(word);
}

// [HOST] TAG: after a syslog time.
std::string_view without_syslog_tag(std::string_view line) {
  std::string_view rest = line;
  if (is_syslog_tag(take_word(rest))) return rest;
  return is_syslog_tag(take_word(rest)) ? rest : line;
}

// The line itself if it has none.
std::string_view without_one_prefix(std::string_view line) {
  std::string_view rest = line;
  const std::string_view word = take_word(rest);
  if (word.find('"') != kNotFound) return line;
  if (rest.starts_with('|')) return without_color(trim(rest.substr(1)));  // Compose
  if (word.starts_with("[pod/") || is_syslog_tag(word)) return rest;

  if (starts_like(word, "<9") && word.find('>') != kNotFound) {
    if (!word.ends_with(">1")) return line.substr(word.find('>') + 1);
    // RFC 5424: TIME HOST PROGRAM PID MESSAGE-ID STRUCTURED-DATA
    skip_words(rest, 5);
    const std::size_t end = rest.find(rest.starts_with('[') ? "] " : "- ");
    return end == kNotFound ? line : rest.substr(end + 2);
  }
  if (word.size() == 3 && starts_like(word, "Aaa") && starts_like(rest, "9")) {
    take_word(rest);
    return starts_like(take_word(rest), "99:99:99") ? without_syslog_tag(rest) : line;
  }
  if (starts_like(word, "9999-99-99T99:") && word.find('\t') == kNotFound) {
    // A container runtime marks a whole line with F. Of one that it has split, no part is read.
    if (starts_like(rest, "stdaaa F ")) return rest.substr(std::string_view("stdout F ").size());
    return is_server_message(line) || starts_like(rest, "stdaaa P ") ? line
                                                                     : without_syslog_tag(rest);
  }
  // grep names the file.
  const std::string_view file = word.substr(0, word.find(':'));
  if (file.size() < word.size() && (file.find(".log") != kNotFound || file.ends_with("_log")))
    return line.substr(file.size() + 1);
  return line;
}

}  // namespace

std::string_view without_collector_prefix(std::string_view line) {
  constexpr int kMaxPrefixes = 4;
  for (int count = 0; count < kMaxPrefixes && !line.starts_with('{'); ++count) {
    const std::string_view rest = trim(without_one_prefix(line));
    if (rest.size() == line.size()) break;
    line = rest;
  }
  return line;
}

bool is_server_message(std::string_view line) {
  constexpr auto kStarts = std::to_array<std::string_view>({
      "9999/99/99 99:99:99 [a",      // nginx
      "[Aaa Aaa 99 99:99:99",        // Apache
      "[9999-99-99 99:99:99.999][",  // Envoy
      "A9999 99:99:99.",             // klog
      "\x1b[99m9999-99-99T",         // Traefik, in colour
      "==> ",                        // tail
  });
  const auto matches = [&](std::string_view start) { return starts_like(line, start); };
  if (std::ranges::any_of(kStarts, matches)) return true;
  return starts_like(take_word(line), "9999-99-99T") && starts_like(line, "AAA ");
}

}  // namespace headgate::replay
