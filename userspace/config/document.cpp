#include "config/document.hpp"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "base/text.hpp"
#include "config/secrets.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxExpandedBytes = 4 * kMaxDocumentBytes;
constexpr std::size_t kShownLineBytes = 200;
constexpr std::string_view kDigits = "0123456789";

YamlNode node_at(const YAML::Mark& mark, YamlNode::Kind kind = YamlNode::Kind::kNull) {
  return {.kind = kind,
          .line = static_cast<std::size_t>(mark.line + 1),
          .column = static_cast<std::size_t>(mark.column + 1)};
}

// Whether `next` is the following group of digits in a number such as 1,000.
bool continues_number(const YamlNode& number, const YamlNode& next) {
  return number.kind == YamlNode::Kind::kScalar && number.text.size() < 20 &&
         number.text.find_first_not_of("0123456789,") == std::string::npos &&
         next.line == number.line && next.column == number.column + number.text.size() + 1 &&
         std::min(next.text.find_first_not_of(kDigits), next.text.size()) == 3;
}

std::string syntax_hint(const Location& where, std::string_view problem) {
  const std::string& line = where.line_text;
  if (line.find('\t') < line.find_first_not_of(" \t")) return "indent with spaces, not tabs";
  if (problem == YAML::ErrorMsg::END_OF_SEQ_FLOW || problem == YAML::ErrorMsg::END_OF_MAP_FLOW)
    return "close each [ and { before this point, and quote values that hold a bracket or a colon";
  return "check the indentation, and quote values that start with punctuation";
}

}  // namespace

class Document::Builder : public YAML::EventHandler {
 public:
  Builder(Document& document, std::size_t max_depth) : document_(document), max_depth_(max_depth) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    // A closing "---" makes an empty second document, which is harmless. The parser reports a
    // stray comma as empty documents without end.
    if (++documents_ > 2) fail_extra_document(node_at(mark));
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(keep(node_at(mark)), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(node_at(mark), "this alias names a value that holds it");
    count(*found->second, node_at(mark));
    add(found->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    YamlNode node = node_at(mark, YamlNode::Kind::kScalar);
    check_tag(node, tag);
    node.is_plain = tag == "?";
    node.text = value;
    node.expanded_bytes += value.size();
    count(node, node);
    add(keep(std::move(node)), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(node_at(mark, YamlNode::Kind::kList), tag, anchor);
  }
  void OnSequenceEnd() override {
    rejoin_items(open_.back().node);
    close();
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(node_at(mark, YamlNode::Kind::kMapping), tag, anchor);
  }
  void OnMapEnd() override {
    rejoin_values(open_.back().node);
    resolve_keys(open_.back().node);
    close();
  }

 private:
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor;
  };

  [[noreturn]] void fail(const YamlNode& node, const std::string& message,
                         const std::string& hint = {}) const {
    throw InputError(document_.locate(node), message, hint);
  }

  [[noreturn]] void fail_extra_document(const YamlNode& node) const {
    fail(node, "more follows the end of the configuration",
         R"(keep to one YAML document: remove the "---" or stray punctuation before this)");
  }

  const YamlNode* keep(YamlNode node) { return &document_.nodes_.emplace_back(std::move(node)); }

  void check_tag(const YamlNode& node, std::string_view tag) const {
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,"))
      fail(node, "YAML tags are not supported", R"(quote a value that starts with "!")");
  }

  void count(const YamlNode& node, const YamlNode& place) {
    expanded_bytes_ += node.expanded_bytes;
    if (expanded_bytes_ > kMaxExpandedBytes)
      fail(place, "aliases expand the configuration beyond 4 MiB", "use fewer aliases");
  }

  void add(const YamlNode* node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (!open_.empty()) {
      open_.back().node.children.push_back(node);
      open_.back().node.expanded_bytes += node->expanded_bytes;
    } else if (documents_ == 1) {
      document_.root_ = node;
    } else if (node->kind != YamlNode::Kind::kNull) {
      fail_extra_document(*node);
    }
  }

  void open(YamlNode node, std::string_view tag, YAML::anchor_t anchor) {
    check_tag(node, tag);
    if (open_.size() == max_depth_)
      fail(node, fmt::format("nested more than {} levels deep", max_depth_));
    open_.push_back({std::move(node), anchor});
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    add(keep(std::move(closed.node)), closed.anchor);
  }

  const YamlNode* joined(const YamlNode& number, const YamlNode& next) {
    YamlNode whole = number;
    whole.text += "," + next.text;
    return keep(std::move(whole));
  }

  // YAML splits [1,000/day] at the comma. [80,443] is two items, so a unit must follow.
  void rejoin_items(YamlNode& list) {
    std::vector<const YamlNode*> items;
    for (const YamlNode* item : list.children) {
      const bool has_unit = item->text.size() > 3 && item->text[3] != '-' &&
                            item->text.find_first_not_of(kDigits) == 3;
      for (const YamlNode* group = item;
           has_unit && !items.empty() && continues_number(*items.back(), *group);
           items.pop_back()) {
        group = items.back();
        item = joined(*group, *item);
      }
      items.push_back(item);
    }
    list.children = std::move(items);
  }

  // Likewise {rate: 1,000/day}, where the rest of the number becomes a key with no value.
  void rejoin_values(YamlNode& mapping) {
    std::vector<const YamlNode*> pairs;
    for (std::size_t i = 0; i + 1 < mapping.children.size(); i += 2) {
      const YamlNode* key = mapping.children[i];
      const YamlNode* value = mapping.children[i + 1];
      if (!pairs.empty() && value->kind == YamlNode::Kind::kNull &&
          continues_number(*pairs.back(), *key)) {
        pairs.back() = joined(*pairs.back(), *key);
      } else {
        pairs.insert(pairs.end(), {key, value});
      }
    }
    mapping.children = std::move(pairs);
  }

  void resolve_keys(YamlNode& mapping) const {
    std::map<std::string_view, const YamlNode*> seen;
    std::vector<const YamlNode*> pairs;
    std::vector<const YamlNode*> merged;
    for (std::size_t i = 0; i < mapping.children.size(); i += 2) {
      const YamlNode* key = mapping.children[i];
      const YamlNode* value = mapping.children[i + 1];
      if (key->kind != YamlNode::Kind::kScalar)
        fail(*key, "a key must be a word", "quote a value that holds a bracket or a colon");
      if (const auto [first, is_new] = seen.emplace(key->text, key); !is_new) {
        fail(*key, fmt::format("key {} appears twice", quote(conceal_secrets(key->text))),
             fmt::format("merge it with the one on line {}", first->second->line));
      }
      if (key->text != "<<") {
        pairs.insert(pairs.end(), {key, value});
      } else {
        merged = value->kind == YamlNode::Kind::kList ? value->children : std::vector{value};
      }
    }
    for (const YamlNode* other : merged) {
      if (other->kind != YamlNode::Kind::kMapping) fail(*other, R"("<<" can merge only mappings)");
      for (std::size_t i = 0; i < other->children.size(); i += 2) {
        const YamlNode* key = other->children[i];
        if (seen.emplace(key->text, key).second)
          pairs.insert(pairs.end(), {key, other->children[i + 1]});
      }
    }
    mapping.children = std::move(pairs);
  }

  Document& document_;
  std::size_t max_depth_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, const YamlNode*> anchors_;
  std::size_t expanded_bytes_ = 0;
  int documents_ = 0;
};

Document::Document(std::string file_name, std::string_view bytes, std::size_t max_depth)
    : file_name_(std::move(file_name)), root_(&nodes_.emplace_back()) {
  if (bytes.size() > kMaxDocumentBytes) {
    throw InputError(Location{.file = file_name_}, "the configuration is larger than 1 MiB",
                     R"(move long lists of addresses to files, named as "file:PATH")");
  }
  bytes = without_byte_order_mark(bytes);
  if (bytes.find('\0') != std::string_view::npos)
    throw InputError(Location{.file = file_name_}, "this is not UTF-8 text", "save it as UTF-8");

  // The parser does not end a line at a lone CR, so a comment would swallow the rest of the file.
  std::string text;
  for (std::size_t start = 0; start < bytes.size();) {
    const std::size_t end = std::min(bytes.find_first_of("\r\n", start), bytes.size());
    const std::string_view line = bytes.substr(start, end - start);
    shown_lines_.push_back(conceal_line(line).substr(0, kShownLineBytes));
    text.append(line) += '\n';
    start = end + (bytes.substr(end, 2) == "\r\n" ? 2 : 1);
  }

  // The parser notices an unclosed quote only if the text ends within its line.
  if (!text.empty()) text.erase(text.find_last_not_of(" \t\n") + 1);
  std::istringstream stream(text);
  Builder builder(*this, max_depth);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const Location where = locate(node_at(error.mark));
    throw InputError(where, "not valid YAML: " + printable(conceal_secrets(error.msg)),
                     syntax_hint(where, error.msg));
  }
}

Location Document::locate(const YamlNode& node) const {
  Location where{.file = file_name_,
                 .line = node.line,
                 .column = node.column,
                 .width = std::max<std::size_t>(node.text.size(), 1)};
  if (node.line == 0 || node.line > shown_lines_.size()) return where;
  where.line_text = shown_lines_[node.line - 1];
  if (node.kind == YamlNode::Kind::kScalar && node.column - 1 < where.line_text.size()) {
    const char first = where.line_text[node.column - 1];
    if (first == '"' || first == '\'') where.width += 2;
  }
  return where;
}

}  // namespace headgate::config
