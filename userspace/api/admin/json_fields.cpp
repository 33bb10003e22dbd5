#include "api/admin/json_fields.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "transport/http/http.hpp"

namespace headgate {

JsonFields::JsonFields(const json::value& object, std::initializer_list<std::string_view> known)
    : object_(object.if_object()) {
  if (object_ == nullptr) throw HttpError::invalid("expected a JSON object");
  for (const auto& member : *object_) {
    if (std::ranges::find(known, std::string_view(member.key())) != known.end()) continue;
    if (known.size() == 0) throw HttpError::invalid("this route takes no members");
    throw HttpError::invalid(fmt::format("unknown member {}; the members are {}",
                                         quote_unless_secret(member.key()),
                                         fmt::join(known, ", ")));
  }
}

std::optional<std::string> JsonFields::text(std::string_view name) const {
  const json::value* value = object_->if_contains(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string() && !value->is_null())
    throw HttpError::invalid(fmt::format("{} must be a string", name));
  std::string text = text_of(*value);
  check_control_text(name, text);
  return text;
}

std::string JsonFields::required_text(std::string_view name) const {
  std::string value = text(name).value_or("");
  if (value.empty()) throw HttpError::invalid(fmt::format("{} is missing", name));
  return value;
}

bool JsonFields::flag(std::string_view name) const {
  const json::value* value = object_->if_contains(name);
  if (value == nullptr || value->is_null()) return false;
  if (!value->is_bool()) throw HttpError::invalid(fmt::format("{} must be true or false", name));
  return value->get_bool();
}

bool JsonFields::query_flag(std::string_view name, bool by_default) const {
  const auto word = text(name);
  if (word && word != "true" && word != "false")
    throw HttpError::invalid(fmt::format("{} must be true or false", name));
  return word ? word == "true" : by_default;
}

const json::array& JsonFields::list(std::string_view name) const {
  const json::value* value = object_->if_contains(name);
  if (value == nullptr || !value->is_array())
    throw HttpError::invalid(fmt::format("{} must be an array", name));
  return value->get_array();
}

const json::object* JsonFields::object(std::string_view name) const {
  const json::value* value = object_->if_contains(name);
  if (value == nullptr || value->is_null()) return nullptr;
  if (!value->is_object()) throw HttpError::invalid(fmt::format("{} must be an object", name));
  return &value->get_object();
}

void refuse_member(std::string_view name, std::string_view text, const InputError& error) {
  constexpr std::size_t kLongestUsualBytes = 15;
  const std::string message =
      text.size() <= kLongestUsualBytes ? error.message() : mask_secret_words(error.message());
  throw HttpError::invalid(
      fmt::format("{}: {}{}{}", name, message, error.hint().empty() ? "" : "; ", error.hint()));
}

void check_control_text(std::string_view name, std::string_view text) {
  constexpr std::size_t kMaxTextBytes = 256;
  if (text.size() > kMaxTextBytes)
    throw HttpError::invalid(fmt::format("{} is longer than {} bytes", name, kMaxTextBytes));
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }))
    throw HttpError::invalid(fmt::format("{} holds a control character", name));
}

}  // namespace headgate
