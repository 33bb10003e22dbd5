#pragma once

#include <string>
#include <string_view>

namespace headgate {

// What to change so that the interface takes native XDP, given its driver and the kernel's refusal.
std::string native_remedy(std::string_view interface, std::string_view driver,
                          std::string_view refusal);

}  // namespace headgate
