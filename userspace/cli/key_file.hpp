#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cli/key_file_status.hpp"
#include "model/records.hpp"

namespace headgate::cli {

// The views last for one call of the visitor. A member is absent if the file has no such column.
struct KeyRow {
  std::size_t line = 0;
  // A row has at least one of these two, unless it is revoked and has an id.
  std::string_view secret;
  std::optional<SecretHash> sha256;
  std::optional<std::string_view> id;
  std::optional<std::string_view> tier;
  std::optional<std::string_view> tenant;
  KeyStatus status;
};

// CSV with a header, as a spreadsheet or a database saves it. Throws InputError, possibly after the
// last row, and never shows a row in it: rows hold secrets.
void read_key_file(const std::string& path, const std::function<void(const KeyRow&)>& visit);

}  // namespace headgate::cli
