#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/input_error.hpp"
#include "base/json.hpp"

namespace headgate {

// The members of a control request. Whatever is wrong with them throws an HttpError that names
// the member.
class JsonFields {
 public:
  // A member that is not `known` is refused: a misspelt one must not quietly do nothing.
  JsonFields(const json::value& object, std::initializer_list<std::string_view> known);

  // Null reads as empty text. Control characters and overlong text are refused.
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const;
  [[nodiscard]] std::string required_text(std::string_view name) const;
  // False if it is absent or null.
  [[nodiscard]] bool flag(std::string_view name) const;
  // A parameter of a query, where it is the text "true" or "false".
  [[nodiscard]] bool query_flag(std::string_view name, bool by_default) const;
  [[nodiscard]] const json::array& list(std::string_view name) const;
  // Null if it is absent or null.
  [[nodiscard]] const json::object* object(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return object_->contains(name); }

 private:
  const json::object* object_;
};

// The same checks, for text that came in the path.
void check_control_text(std::string_view name, std::string_view text);

// As an HttpError with the member's name, and without its text if that may be a misplaced secret.
[[noreturn]] void refuse_member(std::string_view name, std::string_view text,
                                const InputError& error);

auto parse_member(std::string_view name, std::string_view text, const auto& parse) {
  try {
    return parse(text);
  } catch (const InputError& error) {
    refuse_member(name, text, error);
  }
}

}  // namespace headgate
