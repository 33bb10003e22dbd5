#include "config/value.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include <boost/algorithm/string/replace.hpp>

#include "base/number.hpp"
#include "base/text.hpp"
#include "config/quantities.hpp"
#include "config/secrets.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxNameBytes = 64;

// Levenshtein's, with a swap of neighbours as one edit.
std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> before(right.size() + 1);
  std::vector<std::size_t> above(right.size() + 1);
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= left.size(); ++i) {
    before.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= right.size(); ++j) {
      row[j] = std::min(
          {above[j] + 1, row[j - 1] + 1, above[j - 1] + (left[i - 1] == right[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1])
        row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view written, Words known) {
  const std::string lower = lowercase(written.substr(0, kMaxNameBytes));
  std::string_view nearest;
  std::size_t least = SIZE_MAX;
  for (const std::string_view word : known) {
    const std::size_t distance = edit_distance(lower, lowercase(word));
    const bool near = distance <= (word.size() + 1) / 3 ||
                      (lower.size() >= 3 && (word.starts_with(lower) || lower.starts_with(word)));
    if (near && distance < least) {
      nearest = word;
      least = distance;
    }
  }
  if (!nearest.empty()) return fmt::format("did you mean {}?", quote(nearest));
  return fmt::format("choose from {}", fmt::join(known, ", "));
}

void Value::fail(const std::string& message, const std::string& hint) const {
  fail_showing(concealed(), message, hint);
}

// Text that is not of the kind that belongs here gets no benefit of the doubt.
void Value::fail_to_parse(const InputError& error) const {
  const std::string_view written = trim(node_->text);
  const bool is_one_word = written.find_first_of(" /") == std::string_view::npos;
  const bool is_suspect = is_one_word && may_be_secret(written) && !looks_like_path(written);
  fail_showing(is_suspect ? std::string(written.size(), '*') : concealed(), error.message(),
               error.hint());
}

void Value::fail_showing(const std::string& shown, std::string message, std::string hint) const {
  constexpr std::size_t kMinDistinctBytes = 4;  // shorter text could be part of any word
  const std::string_view written = trim(node_->text);
  Location place = where();
  if (shown != written) {
    for (std::string* text : {&message, &hint, &place.line_text}) {
      boost::replace_all(*text, quote(written), quote(shown));
      if (written.size() >= kMinDistinctBytes) boost::replace_all(*text, written, shown);
    }
  }
  throw InputError(place, message, hint);
}

std::string Value::concealed() const {
  const std::string line = conceal_secrets(fmt::format("{}: {}", key_, trim(node_->text)));
  return line.substr(key_.size() + 2);
}

bool Value::is_word(std::string_view word) const { return equal_ignoring_case(node_->text, word); }

std::string_view Value::text() const {
  if (is_null()) fail(fmt::format("{} has an empty item", key_), "fill it in or remove it");
  if (is_mapping()) {
    fail(fmt::format("{} takes a plain value here, not a mapping", key_),
         "quote a value that holds a colon");
  }
  if (node_->kind == YamlNode::Kind::kList)
    fail(fmt::format("{} takes a plain value here, not a list", key_), "remove the brackets");
  return trim(node_->text);
}

std::string Value::quoted() const { return quote(text().empty() ? "" : concealed()); }

std::string Value::name() const {
  const std::string_view name = text();
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.' || c == ':';
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, allowed)) {
    fail(fmt::format("{} cannot be used as a name", quoted()),
         fmt::format("use up to {} letters, digits and - _ . :", kMaxNameBytes));
  }
  return std::string(name);
}

bool Value::boolean() const {
  if (is_word("true") || is_word("yes") || is_word("on")) return true;
  if (is_word("false") || is_word("no") || is_word("off")) return false;
  fail(fmt::format("{} is true or false, not {}", key_, quoted()));
}

double Value::decimal(std::string_view optional_suffix) const {
  std::string_view digits = text();
  if (digits.ends_with(optional_suffix))
    digits = trim(digits.substr(0, digits.size() - optional_suffix.size()));
  const auto number = parse_number<double>(digits);
  if (!number || !std::isfinite(*number)) fail(fmt::format("{} is not a number", quoted()));
  return *number;
}

std::int64_t Value::count(std::int64_t min, std::int64_t max) const {
  const std::int64_t count = parse(parse_count);
  if (count < min || count > max)
    fail(fmt::format("{} must be from {} to {}, not {}", key_, min, max, count));
  return count;
}

Micros Value::duration(Micros min, Micros max) const {
  const Micros span = parse(min == Micros() ? parse_duration_or_zero : parse_duration);
  if (span < min || span > max) {
    fail(fmt::format("{} must be from {} to {}, not {}", key_, format_span(min), format_span(max),
                     quoted()));
  }
  return span;
}

std::size_t Value::index_in(Words words) const {
  std::string written = lowercase(text());
  std::ranges::replace(written, '_', '-');
  std::ranges::replace(written, ' ', '-');
  const auto found = std::ranges::find(words, written);
  if (found == words.end())
    fail(fmt::format("{} cannot be {}", key_, quoted()), suggest(written, words));
  return found - words.begin();
}

std::vector<Value> Value::items(std::size_t max) const {
  if (is_null()) return {};
  if (node_->kind != YamlNode::Kind::kList) return {*this};
  std::vector<Value> items;
  items.reserve(node_->children.size());
  for (const YamlNode* child : node_->children) items.emplace_back(*document_, *child, key_);
  if (items.size() > max)
    items[max].fail(fmt::format("{} has {} items, and the most is {}", key_, items.size(), max));
  return items;
}

std::vector<std::pair<Value, Value>> Value::entries() const {
  if (!is_null() && !is_mapping()) {
    fail(fmt::format("{} takes keys with values here", key_),
         R"(write "key: value", with a space after the colon)");
  }
  std::vector<std::pair<Value, Value>> entries;
  for (std::size_t i = 0; i < node_->children.size(); i += 2) {
    const YamlNode& key = *node_->children[i];
    entries.emplace_back(Value(*document_, key, key_),
                         Value(*document_, *node_->children[i + 1], key.text));
  }
  return entries;
}

Mapping::Mapping(const Value& value, std::string title,
                 std::initializer_list<std::string_view> known)
    : value_(value), title_(std::move(title)), entries_(value.entries()) {
  for (const auto& [key, member] : entries_) {
    if (std::ranges::find(known, member.key()) != known.end()) continue;
    const bool lacks_space = member.key().find(':') != std::string_view::npos;
    key.fail(fmt::format("unknown key {} in {}", key.quoted(), title_),
             lacks_space ? "put a space after the colon"
                         : suggest(member.key(), {known.begin(), known.size()}));
  }
}

std::optional<Value> Mapping::find(std::string_view key) const {
  for (const auto& [name, member] : entries_) {
    if (member.key() == key && !member.is_null()) return member;
  }
  return std::nullopt;
}

Value Mapping::require(std::string_view key, const std::string& hint) const {
  if (const auto member = find(key)) return *member;
  value_.fail(fmt::format("{} has no {}", title_, key), hint);
}

std::optional<Value> Mapping::condition(std::string_view key) const {
  for (const auto& [name, member] : entries_) {
    if (member.key() == key && member.items().empty())
      name.fail(fmt::format("{} is empty", key), "fill it in, or leave it out to match any");
  }
  return find(key);
}

std::vector<Value> Mapping::items(std::string_view key, std::size_t max) const {
  const auto member = find(key);
  return member ? member->items(max) : std::vector<Value>{};
}

void Mapping::forbid(std::initializer_list<std::string_view> keys, std::string_view reason) const {
  for (const auto& [name, member] : entries_) {
    if (!member.is_null() && std::ranges::find(keys, member.key()) != keys.end())
      name.fail(fmt::format("{} {}", member.key(), reason), "remove it");
  }
}

}  // namespace headgate::config
