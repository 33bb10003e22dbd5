#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/input_error.hpp"

namespace headgate::config {

inline constexpr std::size_t kMaxDocumentBytes = 1 << 20;

struct YamlNode {
  enum class Kind : std::uint8_t { kNull, kScalar, kList, kMapping };
  Kind kind = Kind::kNull;
  bool is_plain = false;  // a scalar with no quotes or tag
  std::string text;
  // A mapping's alternate between key and value. An alias points at the node that it names.
  std::vector<const YamlNode*> children;
  std::size_t line = 0;
  std::size_t column = 0;
  std::size_t expanded_bytes = 1;  // roughly, with every alias written out
};

// A YAML file as a tree, with merge keys applied. Keys are scalars and unique. Its size and depth
// are bounded, aliases included, so readers need no guards of their own.
class Document {
 public:
  // Throws InputError.
  Document(std::string file_name, std::string_view bytes, std::size_t max_depth = 16);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  [[nodiscard]] const YamlNode& root() const { return *root_; }
  // The line that it shows has its secrets concealed.
  [[nodiscard]] Location locate(const YamlNode& node) const;

 private:
  class Builder;

  std::string file_name_;
  std::vector<std::string> shown_lines_;
  std::deque<YamlNode> nodes_;
  const YamlNode* root_ = nullptr;
};

}  // namespace headgate::config
