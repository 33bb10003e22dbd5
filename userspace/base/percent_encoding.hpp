#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headgate {

// The byte of the %XX with which the text begins, if it does.
std::optional<unsigned char> escape_at_start(std::string_view text);

// One round of percent-decoding. What is no escape stays.
std::string percent_decoded(std::string_view text);
std::string percent_decoded_if(std::string_view text, bool (*wanted)(unsigned char));

}  // namespace headgate
