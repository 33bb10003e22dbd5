#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/data_file.hpp"
#include "base/input_error.hpp"

namespace headgate {

// The rows of a table as people save it: separated by commas, semicolons or tabs, quoted or not.
// Rows with nothing in any field are skipped. Titles, headers and comments are the caller's.
//
//   const std::string bytes = read_data_file(path);
//   for (CsvRows rows(bytes, name); rows.next();) use(rows.field(0), rows.line());
class CsvRows {
 public:
  // The bytes must outlive the object. Throws InputError if they are not text.
  CsvRows(std::string_view bytes, const std::string& file_name);

  // False at the end. Throws InputError for broken quoting, and never shows the row in it.
  bool next();

  // Without quotes and surrounding spaces; valid until next().
  [[nodiscard]] std::span<const std::string_view> fields() const { return fields_; }
  // Empty if the row is shorter.
  [[nodiscard]] std::string_view field(std::size_t index) const {
    return index < fields_.size() ? fields_[index] : std::string_view();
  }

  [[nodiscard]] char separator() const { return separator_; }

  // Where the row starts. The location holds the line's text: clear that if it may be secret.
  [[nodiscard]] std::size_t line() const { return row_start_.number(); }
  [[nodiscard]] Location location() const { return row_start_.location(); }

 private:
  void split_plain();
  bool split_quoted();

  TextLines lines_;
  TextLines row_start_;
  char separator_;
  std::vector<std::string_view> fields_;
  std::vector<std::string> unquoted_;
};

// What a spreadsheet saves where a formula failed, such as #N/A. It is neither data nor a comment.
[[nodiscard]] bool is_spreadsheet_error(std::string_view field);

}  // namespace headgate
