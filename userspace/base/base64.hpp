#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headgate {

// RFC 4648, section 4, with padding.
std::string base64_encode(std::string_view bytes);

// Takes that alphabet and the one for URLs, padded or not.
std::optional<std::string> base64_decode(std::string_view text);

}  // namespace headgate
