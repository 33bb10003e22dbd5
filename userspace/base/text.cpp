#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace headgate {
namespace {

char lower_ascii(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Short groups of digits, mostly between dots or colons: 10.0.0.256/8, or 2001:db8::1-2001:db8::g.
bool resembles_address(std::string_view text) {
  constexpr std::size_t kMaxGroupBytes = 5;
  constexpr std::size_t kMaxStrayBytes = 2;
  std::size_t group_bytes = 0;
  std::size_t stray_bytes = 0;
  const bool is_ipv6 = std::ranges::count(text, ':') >= 2;
  for (const char c : text) {
    if (std::string_view(".:/-[] ").find(c) != std::string_view::npos) {
      group_bytes = 0;
      continue;
    }
    const bool is_hex_letter = lower_ascii(c) >= 'a' && lower_ascii(c) <= 'f';
    if ((c < '0' || c > '9') && !(is_ipv6 && is_hex_letter)) ++stray_bytes;
    if (++group_bytes > kMaxGroupBytes || stray_bytes > kMaxStrayBytes) return false;
  }
  return is_ipv6 || std::ranges::count(text, '.') >= 2;
}

// People write "Enterprise" and "100/minute"; generators mix cases, and put digits among letters.
bool looks_generated(std::string_view text) {
  constexpr std::size_t kMaxNumberDigits = 10;
  std::size_t digits = 0;
  bool after_letter = false;
  bool after_lowercase = false;
  for (const char c : text) {
    const bool is_upper = c >= 'A' && c <= 'Z';
    const bool is_lower = c >= 'a' && c <= 'z';
    if (c >= '0' && c <= '9' && (after_letter || ++digits > kMaxNumberDigits)) return true;
    if (is_upper && after_lowercase) return true;
    after_letter = after_letter || is_upper || is_lower;
    after_lowercase = is_lower;
  }
  return false;
}

}  // namespace

// find_first_of() and its kin call memchr() for every byte, and each request comes through here.
std::string_view trim(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view take_item(std::string_view& list, std::string_view separators) {
  const std::string_view item(list.begin(), std::ranges::find_first_of(list, separators));
  list.remove_prefix(std::min(item.size() + 1, list.size()));
  return trim(item);
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), lower_ascii);
  return lower;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right, {}, lower_ascii, lower_ascii);
}

std::string printable(std::string_view text) {
  const std::string in_quotes = fmt::format("{:?}", text);
  return in_quotes.substr(1, in_quotes.size() - 2);
}

std::string quote(std::string_view text) {
  constexpr std::size_t kShownBytes = 80;
  return fmt::format("{:?}{}", text.substr(0, kShownBytes), text.size() > kShownBytes ? "..." : "");
}

bool may_be_secret(std::string_view text) {
  constexpr std::size_t kMinWeakSecretBytes = 7;
  constexpr std::size_t kMinKeyBytes = 16;
  if (text.size() < kMinWeakSecretBytes || resembles_address(text)) return false;
  return text.size() >= kMinKeyBytes || looks_generated(text);
}

std::string quote_unless_secret(std::string_view text) {
  return may_be_secret(text) ? "[not shown: may be a secret]" : quote(text);
}

std::string quote_path_unless_secret(std::string_view path) {
  for (std::string_view rest = path; !rest.empty();) {
    if (may_be_secret(take_item(rest, "/"))) return quote_unless_secret(path);
  }
  return quote(path);
}

std::string mask_secret_words(std::string_view line) {
  std::string masked(line);
  for (std::size_t start = 0; start < line.size();) {
    const std::size_t end = std::min(line.find_first_of(" \t,;=\"'[]{}", start), line.size());
    if (may_be_secret(line.substr(start, end - start)))
      masked.replace(start, end - start, end - start, '*');
    start = end + 1;
  }
  return masked;
}

}  // namespace headgate
