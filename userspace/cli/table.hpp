#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "base/json.hpp"

namespace headgate::cli {

// A JSON scalar, safe for a terminal. Null is "-".
std::string shown(const json::value& value);

// A number of seconds as "9min 58s".
std::string shown_seconds(const json::value& seconds);

struct Column {
  std::string_view heading;
  std::string_view member;
  std::string (*show)(const json::value&) = shown;
};

// One line an object, in aligned columns; or `when_empty`.
void print_table(const json::value& rows, std::initializer_list<Column> columns,
                 std::string_view when_empty);

}  // namespace headgate::cli
