#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/input_error.hpp"
#include "cli/invocation.hpp"

namespace headgate::cli {

class NoDaemon : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The daemon refused one element of a list.
class BadElement : public InputError {
 public:
  BadElement(const std::string& message, std::size_t at) : InputError(message), index(at) {}
  std::size_t index;
};

// The daemon's state does not allow it.
class Conflict : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One request to the control socket. What the daemon calls invalid is thrown as InputError.
json::value ask_daemon(const Invocation& invocation, std::string_view method,
                       const std::string& target, const json::value& body = nullptr);

// The same, with the bodies as they are sent.
std::string exchange_with_daemon(const Invocation& invocation, std::string_view method,
                                 const std::string& target, std::string_view body);

// Text as one segment of a path, or a value in a query.
std::string url_escaped(std::string_view text);

}  // namespace headgate::cli
