#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/input_error.hpp"

namespace headgate::cli {

// The views last for one call of the visitor. A member is absent if the file has no such column.
struct KeyRow {
  std::size_t line = 0;
  std::string_view secret;  // may be empty if the key is revoked and has an id
  std::optional<std::string_view> id;
  std::optional<std::string_view> tier;
  std::optional<std::string_view> tenant;
  bool revoked = false;  // a column says that the key is revoked, disabled, deleted or expired
};

// CSV with a header, as a spreadsheet or a database saves it. Throws InputError, possibly after the
// last row, and never shows a row in it: rows hold secrets. It warns only of keys that expire
// later.
Warnings read_key_file(const std::string& path, const std::function<void(const KeyRow&)>& visit);

}  // namespace headgate::cli
