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

}  // namespace headgate
