#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "daemon/paths.hpp"

namespace headgate::cli {

// One parsed command line.
struct Invocation {
  Paths paths;
  std::vector<std::string> operands;
  // By long name, from the command line or the environment. A switch has no values.
  std::map<std::string, std::vector<std::string>, std::less<>> flags;

  [[nodiscard]] bool has(std::string_view flag) const { return flags.contains(flag); }
  [[nodiscard]] std::vector<std::string> values(std::string_view flag) const;
  [[nodiscard]] std::optional<std::string> value(std::string_view flag) const;
  // Those of the flags that were given, as members of the same names.
  [[nodiscard]] json::object as_members(std::initializer_list<std::string_view> names) const;

  // Prints the result as JSON under --json, and else has `describe` print it for people.
  // Its "warnings" go to standard error either way.
  void report(const json::value& result, const std::function<void()>& describe) const;
};

}  // namespace headgate::cli
