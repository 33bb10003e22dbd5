#include "config/host_pattern.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "net/address.hpp"

namespace headgate {

std::optional<std::string_view> host_name(std::string_view authority) {
  const std::size_t end =
      authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':');
  std::string_view name = authority.substr(0, end);
  const std::string_view port = authority.substr(name.size());
  if (port.find_first_not_of(":0123456789") != std::string_view::npos) return std::nullopt;
  if (name.starts_with('['))
    return parse_address(name.substr(1, name.size() - 2)) ? std::optional(name) : std::nullopt;
  if (name.ends_with('.')) name.remove_suffix(1);
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  };
  if (name.empty() || name.starts_with('.') || name.ends_with('.') ||
      !std::ranges::all_of(name, is_plain))
    return std::nullopt;
  return name;
}

bool host_matches(std::string_view pattern, std::string_view name) {
  if (!pattern.starts_with('*')) return equal_ignoring_case(pattern, name);
  pattern.remove_prefix(1);
  return name.size() > pattern.size() &&
         equal_ignoring_case(pattern, name.substr(name.size() - pattern.size()));
}

std::string config::read_host_pattern(const Value& value) {
  const std::string_view wildcard = value.text().starts_with("*.") ? "*." : "";
  const std::string_view rest = value.text().substr(wildcard.size());
  const auto name = host_name(rest);
  if (!name || rest.substr(name->size()).find(':') != std::string_view::npos) {
    value.fail(fmt::format("{} is not a host name", value.quoted()),
               R"(write api.example.com or "*.example.com", with no scheme, port or path; )"
               "spell other scripts as xn--");
  }
  return std::string(wildcard) + lowercase(*name);
}

}  // namespace headgate
