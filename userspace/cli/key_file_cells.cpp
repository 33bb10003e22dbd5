#include "cli/key_file_cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/csv_rows.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace headgate::cli {
namespace {

bool is_ascii_byte(char c) { return static_cast<unsigned char>(c) < 0x80; }

std::string_view trim_invisible(std::string_view text) {
  constexpr auto kInvisible = std::to_array<std::string_view>(
      {"\u00a0", "\u00ad", "\u2002", "\u2003", "\u2007", "\u2009", "\u200a", "\u200b", "\u200c",
       "\u200d", "\u200e", "\u200f", "\u202f", "\u2060", "\u3000", "\ufeff"});
  for (std::size_t size_before = 0; size_before != text.size();) {
    text = trim(text);
    if (text.empty() || (is_ascii_byte(text.front()) && is_ascii_byte(text.back()))) break;
    size_before = text.size();
    for (const std::string_view space : kInvisible) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

// 1.23457E+15, 1.23457e15, 1,234,567,890,123,456 or 1234567890123456.0
bool is_formatted_number(std::string_view text) {
  if (text.find_first_not_of("0123456789.,Ee+") != std::string_view::npos) return false;
  const std::size_t exponent = text.find_first_of("Ee");
  if (exponent != std::string_view::npos)
    return text.substr(exponent + 1).starts_with('+') || text.find_first_of(".,") == 1;
  const bool has_thousands = text.size() > 4 && text[text.size() - 4] == ',';
  return has_thousands || (text.ends_with(".0") && text.find('.') == text.size() - 2);
}

bool is_placeholder(std::string_view text) {
  const auto is_between = [&](std::string_view open, char close) {
    return text.starts_with(open) && text.ends_with(close);
  };
  return is_missing_value(text) || is_between("<", '>') || is_between("[", ']') ||
         is_between("${", '}') || is_between("{{", '}');
}

// Empty if there is no reason to think that the text is anything but the key.
std::string_view doubt_about_secret(std::string_view text) {
  const auto starts_with = [&](std::string_view start) {
    return equal_ignoring_case(text.substr(0, start.size()), start);
  };
  if (is_placeholder(text)) return "is a placeholder, such as null";
  if (text.find("***") != std::string_view::npos || text.find("...") != std::string_view::npos)
    return "is masked or cut short";
  if (!std::ranges::all_of(text, is_ascii_byte))
    return "has a character outside ASCII, such as a typographic dash or quote";
  if (starts_with("'") || starts_with("\"") || (starts_with("b'") && text.ends_with('\'')))
    return "starts with a quote or an apostrophe";
  if (starts_with("=")) return "is a formula";
  if (starts_with("#")) return "is commented out";
  if (starts_with("Bearer ")) return "starts with the word Bearer";
  if (std::ranges::any_of(std::array{"$2a$", "$2b$", "$2y$", "$argon2", "sha256:"}, starts_with))
    return "is a hash (a column of SHA-256 hashes must be named sha256)";
  return {};
}

}  // namespace

bool is_literal_cell(std::string_view cell) {
  cell = trim_invisible(cell);
  return cell.starts_with("=\"") && cell.find('"', 2) == cell.size() - 1;
}

std::string_view text_of_cell(std::string_view cell) {
  cell = trim_invisible(cell);
  return is_literal_cell(cell) ? trim_invisible(cell.substr(2, cell.size() - 3)) : cell;
}

std::string name_of_heading(std::string_view cell) {
  std::string name = lowercase(cell);
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0; });
  return name;
}

bool is_missing_value(std::string_view text) {
  constexpr auto kSpellings =
      std::to_array<std::string_view>({"", "-", "null", "(null)", "<null>", "[null]", "\\N", "nil",
                                       "<nil>", "none", "undefined", "NaN", "NaT", "N/A", "<NA>"});
  return std::ranges::any_of(
      kSpellings, [&](std::string_view spelling) { return equal_ignoring_case(text, spelling); });
}

void check_cell(std::string_view cell, std::string_view member) {
  const std::string_view text = text_of_cell(cell);
  if (!is_literal_cell(cell) && is_formatted_number(text)) {
    throw InputError(fmt::format("a spreadsheet has rounded this {} as a number", member),
                     "format the column as text and enter it again");
  }
  if (is_spreadsheet_error(text)) {
    throw InputError(fmt::format("a spreadsheet's formula failed to give this {}", member),
                     "mend the formula and save the file again");
  }
}

void check_secret_cell(std::string_view cell) {
  const std::string_view text = text_of_cell(cell);
  if (text.empty()) throw InputError("the key is missing", "give every row a key");
  check_cell(cell, "key");
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  // printable() escapes what cannot be seen, and also quotes and backslashes.
  const auto escapes = std::ranges::count(text, '"') + std::ranges::count(text, '\\');
  if (!std::ranges::all_of(text, is_plain) && printable(text).size() != text.size() + escapes) {
    throw InputError(
        "this key has an invisible character, such as a no-break space, or is not UTF-8",
        "remove that character, and save the file as UTF-8");
  }
  const std::string_view doubt = doubt_about_secret(text);
  if (!doubt.empty() && !is_literal_cell(cell)) {
    throw InputError(fmt::format("this key {}", doubt),
                     R"(correct or remove the row, or write ="KEY" if clients do send just that)");
  }
}

}  // namespace headgate::cli
