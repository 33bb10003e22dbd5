#include "cli/limit_flags.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "cli/table.hpp"

namespace headgate::cli {

json::object with_limit_flags(json::object request, const Invocation& invocation) {
  json::object limits;
  for (const std::string& flag : invocation.values("limit")) {
    const std::size_t equals = flag.find('=');
    if (equals == std::string::npos)
      throw InputError("--limit takes NAME=RATE, not " + quote_unless_secret(flag),
                       "write quota=1000/month, or quota= to remove the override");
    limits[trim(std::string_view(flag).substr(0, equals))] = flag.substr(equals + 1);
  }
  if (!limits.empty()) request["limits"] = std::move(limits);
  return request;
}

std::string shown_limits(const json::value& limits) {
  std::string text;
  for (const auto& limit : limits.as_object())
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", printable(limit.key()),
                        shown(limit.value()));
  return text.empty() ? "-" : text;
}

}  // namespace headgate::cli
