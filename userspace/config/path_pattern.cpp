#include "config/path_pattern.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace headgate::config {
namespace {

constexpr std::size_t kMaxPatternBytes = 1024;
constexpr std::string_view kVariableHint = "write a variable segment as :id, and the rest as *";

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '-';
}

bool has_any_of(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != std::string_view::npos;
}

// "v:version" and "file.:ext" are Express's, but "things:batch" and "$metadata" are real paths.
bool may_be_a_pattern(std::string_view segment) {
  const std::size_t colon = segment.find(':');
  if (colon != std::string_view::npos &&
      (segment.starts_with("v:") || segment[colon - 1] == '-' || segment[colon - 1] == '_' ||
       !is_name_character(segment[colon - 1])))
    return true;
  return segment.starts_with('$') || has_any_of(segment, "()") || segment.ends_with(".*") ||
         segment == "+";
}

void check_pattern_segment(std::string_view segment, const Value& value, const Context& context) {
  if (segment == "." || segment == "..")
    value.fail(fmt::format("path {} has a dot segment", value.quoted()), "write where it leads");
  if (segment.starts_with(':')) {
    std::string_view name = segment.substr(1);
    if (name.ends_with('*')) name.remove_suffix(1);
    const auto* end = std::ranges::find_if_not(name, is_name_character);
    if (end == name.end()) return;
    while (end != name.begin() && end[-1] == '-') --end;
    value.fail(fmt::format("path {} has more than a name after the colon", value.quoted()),
               fmt::format("a variable matches one whole segment, whatever is in it: write :{}, or "
                           "end the path with * to match the rest",
                           end == name.begin() ? "id" : std::string_view(name.begin(), end)));
  }
  if (may_be_a_pattern(segment)) {
    context.warn(value.where(),
                 fmt::format("path {} looks like another router's pattern, but is matched letter "
                             "for letter; {}, or else escape the punctuation as %XX",
                             value.quoted(), kVariableHint));
  }
}

}  // namespace

std::string read_path_pattern(const Value& value, const Context& context) {
  const std::string_view path = value.text();
  const auto fail = [&](std::string_view problem, std::string_view hint) {
    value.fail(fmt::format("path {} {}", value.quoted(), problem), std::string(hint));
  };
  if (!path.starts_with('/')) fail("does not start with /", "write it as in /search/*");
  if (path.size() > kMaxPatternBytes) fail("is longer than 1024 bytes", "end it earlier with *");
  if (path.find('*') < path.size() - 1)
    fail("has a * before its end", "a * matches all the rest; :id matches one segment");
  if (has_any_of(path, "{}")) fail("has braces", "write a variable segment as :id");
  if (has_any_of(path, "<>")) fail("has angle brackets", kVariableHint);
  if (has_any_of(path, "^|\\") || path.ends_with('$') || path.ends_with(".+") ||
      path.find("(?") != std::string_view::npos)
    fail("is a regular expression", kVariableHint);
  if (has_any_of(path, "[]")) fail("has square brackets", kVariableHint);
  if (path.ends_with('?'))
    fail("has an optional segment", "give the path with it and the path without it a route each");
  if (has_any_of(path, "?#"))
    fail("has a query", "routes match the path alone; name an action for anything else");
  if (std::ranges::any_of(path, [](unsigned char c) { return c <= ' '; }))
    fail("has white space", "write a space as %20");
  for (std::string_view rest = path.substr(1); !rest.empty();)
    check_pattern_segment(take_item(rest, "/"), value, context);
  return std::string(path);
}

}  // namespace headgate::config
