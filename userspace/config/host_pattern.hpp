#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/value.hpp"

namespace headgate {

// A Host header's value without its port and final dot. Absent if it is no plain name or address,
// such as a list or one with escapes: servers differ on what they make of those.
std::optional<std::string_view> host_name(std::string_view authority);

// "*.shop.example" matches any number of labels before that name, but not the name alone.
bool host_matches(std::string_view pattern, std::string_view name);

namespace config {
std::string read_host_pattern(const Value& value);
}

}  // namespace headgate
