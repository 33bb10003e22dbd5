#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/time.hpp"
#include "config/document.hpp"

namespace headgate::config {

using Words = std::span<const std::string_view>;

// A node with the key that it stands under. Each reading either succeeds or throws an InputError
// that points at the node.
class Value {
 public:
  Value(const Document& document, const YamlNode& node, std::string_view key)
      : document_(&document), node_(&node), key_(key) {}

  [[nodiscard]] std::string_view key() const { return key_; }
  [[nodiscard]] const YamlNode& node() const { return *node_; }
  [[nodiscard]] Location where() const { return document_->locate(*node_); }
  [[noreturn]] void fail(const std::string& message, const std::string& hint = {}) const;

  [[nodiscard]] bool is_null() const { return node_->kind == YamlNode::Kind::kNull; }
  [[nodiscard]] bool is_mapping() const { return node_->kind == YamlNode::Kind::kMapping; }
  [[nodiscard]] bool is_word(std::string_view word) const;

  [[nodiscard]] std::string_view text() const;
  // The text as a message may show it.
  [[nodiscard]] std::string quoted() const;
  // Text that is safe in a header, a metric's label and a key of the store.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double decimal(std::string_view optional_suffix) const;
  [[nodiscard]] std::int64_t count(std::int64_t min, std::int64_t max) const;
  [[nodiscard]] Micros duration(Micros min, Micros max) const;

  // The position of the value among `words`.
  template <typename Enum = std::size_t>
  [[nodiscard]] Enum choice(Words words) const {
    return static_cast<Enum>(index_in(words));
  }

  // Adds this place to what `parser` throws.
  template <typename Parser>
  auto parse(Parser parser) const {
    const std::string_view written = text();
    try {
      return parser(written);
    } catch (const InputError& error) {
      fail_to_parse(error);
    }
  }

  // A lone value stands for a list of one.
  [[nodiscard]] std::vector<Value> items(std::size_t max = SIZE_MAX) const;
  // Keys and values, in the file's order.
  [[nodiscard]] std::vector<std::pair<Value, Value>> entries() const;

 private:
  [[nodiscard]] std::size_t index_in(Words words) const;
  [[nodiscard]] std::string concealed() const;
  [[noreturn]] void fail_to_parse(const InputError& error) const;
  // Wherever the report has the value's text, it gets `shown` instead.
  [[noreturn]] void fail_showing(const std::string& shown, std::string message,
                                 std::string hint) const;

  const Document* document_;
  const YamlNode* node_;
  std::string_view key_;
};

// A mapping whose keys are all among those known.
class Mapping {
 public:
  // `title` is what a message calls it: "store", "a route".
  Mapping(const Value& value, std::string title, std::initializer_list<std::string_view> known);

  // A key with no value counts as absent.
  [[nodiscard]] std::optional<Value> find(std::string_view key) const;
  [[nodiscard]] Value require(std::string_view key, const std::string& hint) const;
  // For a key that narrows what matches. Left empty it would match everything, which is never what
  // was meant, so that is an error.
  [[nodiscard]] std::optional<Value> condition(std::string_view key) const;
  // The items under a key; none when it is absent.
  [[nodiscard]] std::vector<Value> items(std::string_view key, std::size_t max = SIZE_MAX) const;
  // Fails at the first of these keys that is present, with "KEY `reason`".
  void forbid(std::initializer_list<std::string_view> keys, std::string_view reason) const;

 private:
  Value value_;
  std::string title_;
  std::vector<std::pair<Value, Value>> entries_;
};

// A hint: the nearest of `known` if one is near, else the whole list.
std::string suggest(std::string_view written, Words known);

}  // namespace headgate::config
