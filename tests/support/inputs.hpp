#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "base/input_error.hpp"
#include "net/address.hpp"

namespace headgate::test {

Address address(std::string_view text);
std::string gzip(std::string_view bytes);

template <typename Action>
std::string input_error_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace headgate::test
