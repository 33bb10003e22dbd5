#pragma once

#include <string>
#include <string_view>

#include <boost/json/value.hpp>

namespace headgate {

namespace json = boost::json;

// Reports say null, not "", for what is absent.
inline json::value text_or_null(std::string_view text) {
  return text.empty() ? json::value() : json::value(text);
}

// The text of a member that is a string or null.
inline std::string text_of(const json::value& value) {
  return value.is_null() ? std::string() : std::string(value.as_string());
}

// Empty if the member is absent or no string.
inline std::string_view string_member(const json::object& object, std::string_view name) {
  const json::value* member = object.if_contains(name);
  return member != nullptr && member->is_string() ? std::string_view(member->get_string()) : "";
}

}  // namespace headgate
