#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "geo/list_options.hpp"

namespace headgate {

// The networks that the options pick from the JSON that AWS, Google, Azure, Cloudflare, Fastly or
// GitHub publish, each once and as written. Nothing if the text is not one JSON document, such as a
// list with a record on each line. Throws InputError with no place.
std::optional<std::vector<std::string>> read_provider_ranges(std::string_view text,
                                                             const ListOptions& options);

}  // namespace headgate
