#pragma once

// What spreadsheets, database dumps and copying by hand make of a key file's cells.

#include <string>
#include <string_view>

namespace headgate::cli {

// Without no-break and zero-width spaces at its ends, and without the ="..." that keeps a
// spreadsheet from taking it for a number.
std::string_view text_of_cell(std::string_view cell);

// Whether it is written as ="...", which leaves no doubt about where the text starts and ends.
bool is_literal_cell(std::string_view cell);

// Letters and digits in lower case: "API Key", "api_key" and "apiKey" are one name.
std::string name_of_heading(std::string_view cell);

// Nothing, or how programs print a missing value: NULL, undefined, \N.
bool is_missing_value(std::string_view text);

// These throw InputError with no place if the cell no longer holds what was put in it.
void check_cell(std::string_view cell, std::string_view member);
void check_secret_cell(std::string_view cell);

}  // namespace headgate::cli
