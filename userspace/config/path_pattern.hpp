#pragma once

#include <string>

#include "config/context.hpp"

namespace headgate::config {

// A route's path. One in another router's syntax would match nothing, or too much, so it is refused
// with what to write, or gets a warning where real paths look like that too.
std::string read_path_pattern(const Value& value, const Context& context);

}  // namespace headgate::config
