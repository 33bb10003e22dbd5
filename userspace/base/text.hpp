#pragma once

#include <string>
#include <string_view>

namespace headgate {

// Without leading and trailing ASCII white space.
std::string_view trim(std::string_view text);

// Removes the first item of a list and the separator after it, which is any one of `separators`.
// Returns the item, trimmed.
std::string_view take_item(std::string_view& list, std::string_view separators);

// Windows programs start UTF-8 with one.
std::string_view without_byte_order_mark(std::string_view text);

// ASCII only, whatever the locale.
std::string lowercase(std::string_view text);
bool equal_ignoring_case(std::string_view left, std::string_view right);

// Outside text made safe for a log line or a terminal: control characters, invisible formatting
// and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

// printable(), in double quotes and cut to a length that suits an error message.
std::string quote(std::string_view text);

// Imported keys have any shape, so this is true of all text but what is plainly something else: a
// few characters, a short word or quantity, or an address, however mistyped.
bool may_be_secret(std::string_view text);

// quote(), for text that is not what belongs in its place, or that names nothing known.
std::string quote_unless_secret(std::string_view text);
// Goes by each segment, since "/v1/keys" as a whole looks generated.
std::string quote_path_unless_secret(std::string_view path);

// With asterisks for each word that may be a secret, so that the columns stay where they are.
std::string mask_secret_words(std::string_view line);

}  // namespace headgate
