#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

namespace headgate {

// A place in a user's file. Lines and columns count from 1; 0 means unknown.
struct Location {
  std::string file;
  std::size_t line = 0;
  std::size_t column = 0;
  std::string line_text;  // shown under the message when not empty
  std::size_t width = 1;  // of the part to underline
};

// "file:line:column", as far as it is known.
std::string to_string(const Location& where);

// The user's configuration, data or arguments are wrong: exit status 2. what() is the whole report:
// where, what, the line itself, and the fix.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& message, const std::string& hint = {});
  InputError(const Location& where, const std::string& message, const std::string& hint = {});

  // A report that another process has already worded, with its parts if they are known.
  static InputError relayed(const std::string& report, const std::string& message = {},
                            const std::string& hint = {});

  // The parts, so that a caller who knows the place can throw them again with it.
  [[nodiscard]] const std::string& message() const { return message_; }
  [[nodiscard]] const std::string& hint() const { return hint_; }

 private:
  struct Worded {};
  InputError(Worded /*unused*/, const std::string& report);

  std::string message_;
  std::string hint_;
};

// Things worth telling the operator that do not stop a load, one sentence each.
using Warnings = std::vector<std::string>;

}  // namespace headgate
