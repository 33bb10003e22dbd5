// api.envoy_rules: the files of envoyproxy/ratelimit, read as its YAML library reads them.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/number.hpp"
#include "base/text.hpp"
#include "config/envoy_rules.hpp"
#include "config/file_tree.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

// A descriptor is two levels of YAML.
constexpr std::size_t kMaxRuleFileDepth = 128;

// Untrimmed, since a value is compared as it is. Envoy drops an answer that is not UTF-8.
std::string exact_text(const Value& value) {
  std::ignore = value.text();
  boost::system::error_code invalid;
  std::ignore = json::parse(json::serialize(json::string_view(value.node().text)), invalid);
  if (invalid) value.fail("this is not UTF-8 text", "save the file as UTF-8");
  return value.node().text;
}

std::string exact_text(const Mapping& keys, std::string_view key) {
  const auto value = keys.find(key);
  return value ? exact_text(*value) : "";
}

// The next two follow YAML 1.1.
std::optional<bool> yaml_boolean(const Value& value) {
  for (const char* word : {"true", "yes", "on", "y"})
    if (value.is_word(word)) return true;
  for (const char* word : {"false", "no", "off", "n"})
    if (value.is_word(word)) return false;
  return std::nullopt;
}

std::optional<double> yaml_number(std::string text) {
  if (text.starts_with('_')) return std::nullopt;
  std::erase(text, '_');
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.erase(0, 1);
  for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}, {"0", 8}}) {
    const auto digits = after_prefix(text, prefix);
    if (!digits) continue;
    std::uint64_t whole = 0;
    const auto [end, error] = std::from_chars(digits->begin(), digits->end(), whole, base);
    if (error == std::errc() && end == digits->end()) return sign * static_cast<double>(whole);
  }
  const auto number = parse_number<double>(text);
  if (!number || !std::isfinite(*number) || text.starts_with('-')) return std::nullopt;
  return sign * *number;
}

bool read_switch(const Mapping& keys, std::string_view key) {
  const auto value = keys.find(key);
  if (!value) return false;
  const auto known = yaml_boolean(*value);
  return known ? *known : value->boolean();
}

json::value read_metadata(const Value& value) {
  if (value.is_null()) return nullptr;
  if (value.is_mapping()) {
    json::object members;
    for (const auto& [key, member] : value.entries())
      members[exact_text(key)] = read_metadata(member);
    return members;
  }
  if (value.node().kind == YamlNode::Kind::kList) {
    json::array items;
    for (const Value& item : value.items()) items.push_back(read_metadata(item));
    return items;
  }
  const std::string text = exact_text(value);
  if (!value.node().is_plain) return json::value(text);
  if (const auto flag = yaml_boolean(value)) return *flag;
  const auto number = yaml_number(text);
  if (!number) return json::value(text);
  constexpr double kLargestExact = 0x1p53;
  const bool is_whole = std::abs(*number) < kLargestExact && *number == std::floor(*number);
  return is_whole ? json::value(static_cast<std::int64_t>(*number)) : json::value(*number);
}

class RuleReader {
 public:
  RuleReader(EnvoyRules& rules, const Context& context) : rules_(rules), context_(context) {}

  void read_file(const TreeFile& file) {
    const Document document(file.path, file.bytes, kMaxRuleFileDepth);
    const Value root(document, document.root(), "a file of rules");
    const Mapping keys = keys_of(root, "a file of rules", {"domain", "descriptors"});
    const Value written = keys.require("domain", R"(begin the file with "domain: NAME")");
    const std::string name = exact_text(written);
    if (name.empty()) written.fail("the domain is empty");
    const auto [first, is_new] = first_places_.try_emplace(name, to_string(written.where()));
    if (!is_new && !rules_.options.merge_domains) {
      written.fail(fmt::format("the domain {} is also at {}", quote(name), first->second),
                   "keep it in one file, or set api.envoy_options.merge_domains");
    }
    EnvoyRule& domain = rules_.domains[name];
    domain.selector = domain.path = name;
    domain.reported.name = printable(name);
    read_children(keys, domain);
  }

 private:
  // That service takes any of its keys in any place, and ignores one that is out of place.
  [[nodiscard]] Mapping keys_of(const Value& value, const std::string& title,
                                std::initializer_list<std::string_view> in_place) const {
    Mapping keys(value, title,
                 {"domain", "descriptors", "key", "value", "rate_limit", "unit",
                  "requests_per_unit", "unlimited", "name", "replaces", "shadow_mode", "quota_mode",
                  "share_threshold", "detailed_metric", "value_to_metric", "metadata"});
    for (const auto& [key, member] : value.entries()) {
      if (std::ranges::count(in_place, member.key()) == 0)
        context_.warn(key.where(), fmt::format("{} has no effect in {}", member.key(), title));
    }
    return keys;
  }

  void read_children(const Mapping& keys, EnvoyRule& parent) const {
    for (const Value& item : keys.items("descriptors")) {
      EnvoyRule rule = read_descriptor(item, parent.path);
      if (!parent.by_selector.try_emplace(rule.selector, parent.children.size()).second)
        item.fail("an earlier descriptor at this level has this key and value", "merge the two");
      if (rule.selector.find('*') != std::string::npos)
        parent.wildcards.push_back(parent.children.size());
      parent.children.push_back(std::move(rule));
    }
  }

  [[nodiscard]] EnvoyRule read_descriptor(const Value& item, const std::string& parent_path) const {
    const Mapping keys =
        keys_of(item, "a descriptor",
                {"key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode",
                 "share_threshold", "detailed_metric", "value_to_metric", "metadata"});
    EnvoyRule rule{.selector = exact_text(keys, "key"),
                   .shadow_mode = read_switch(keys, "shadow_mode"),
                   .quota_mode = read_switch(keys, "quota_mode"),
                   .share_threshold = read_switch(keys, "share_threshold"),
                   .detailed_metric = read_switch(keys, "detailed_metric"),
                   .value_to_metric = read_switch(keys, "value_to_metric")};
    if (rule.selector.empty()) item.fail("a descriptor has no key", R"(add "key: NAME")");
    // Logs show it, and a value may be a secret.
    const std::string shown_name = printable(rule.selector);
    if (const std::string value = exact_text(keys, "value"); !value.empty())
      rule.selector += '_' + value;
    rule.path = parent_path + '.' + rule.selector;
    if (rule.share_threshold && rule.selector.find('*') == std::string::npos)
      keys.find("share_threshold")->fail("share_threshold needs a value with a *", "remove it");
    if (const auto limit = keys.find("rate_limit")) read_rate_limit(*limit, rule);
    if (rule.rate) {
      rule.reported =
          reported_limit(*rule.rate, rule.name.empty() ? shown_name : printable(rule.name));
    }
    if (const auto metadata = keys.find("metadata")) {
      std::ignore = metadata->entries();
      rule.metadata = read_metadata(*metadata).as_object();
    }
    read_children(keys, rule);
    return rule;
  }

  void read_rate_limit(const Value& value, EnvoyRule& rule) const {
    const Mapping keys = keys_of(value, "a rate_limit",
                                 {"unit", "requests_per_unit", "unlimited", "name", "replaces"});
    rule.name = exact_text(keys, "name");
    for (const Value& item : keys.items("replaces")) {
      const std::string name = exact_text(keys_of(item, "an item of replaces", {"name"}), "name");
      if (name.empty()) item.fail("an item of replaces has no name", R"(write "- name: NAME")");
      if (name == rule.name) item.fail("a rate_limit cannot replace its own name");
      rule.replaces.push_back(name);
    }
    rule.unlimited = read_switch(keys, "unlimited");
    if (rule.unlimited) {
      if (envoy_unit_named(exact_text(keys, "unit")) != EnvoyUnit::kUnknown)
        keys.forbid({"unit"}, "does not go with unlimited");
      return;
    }
    constexpr auto kUnits = std::to_array<std::string_view>(
        {"second", "minute", "hour", "day", "week", "month", "year"});
    const Value unit = keys.require("unit", R"(add "unit: minute", or "unlimited: true")");
    rule.rate = {.unit = envoy_unit_named(kUnits[unit.choice(kUnits)])};
    if (const auto count = keys.find("requests_per_unit")) {
      constexpr auto kMost = std::numeric_limits<std::uint32_t>::max();
      const double number = yaml_number(exact_text(*count)).value_or(-1);
      if (number < 0 || number > kMost || number != std::floor(number))
        count->fail(fmt::format("requests_per_unit is a whole number from 0 to {}", kMost));
      rule.rate->requests_per_unit = static_cast<std::uint32_t>(number);
    } else {
      context_.warn(value.where(), "with no requests_per_unit, this refuses every request");
    }
  }

  EnvoyRules& rules_;
  const Context& context_;
  std::map<std::string, std::string> first_places_;  // by domain
};

EnvoyOptions read_envoy_options(const Value& section) {
  const Mapping keys(section, "envoy_options",
                     {"shadow_mode", "quota_mode", "dynamic_metadata", "response_headers",
                      "merge_domains", "near_limit_ratio"});
  EnvoyOptions options{.shadow_mode = read_switch(keys, "shadow_mode"),
                       .quota_mode = read_switch(keys, "quota_mode"),
                       .dynamic_metadata = read_switch(keys, "dynamic_metadata"),
                       .response_headers = read_switch(keys, "response_headers"),
                       .merge_domains = read_switch(keys, "merge_domains")};
  if (const auto written = keys.find("near_limit_ratio")) {
    const double ratio = written->decimal("");
    if (ratio < 0 || ratio > 1) written->fail("near_limit_ratio must be from 0 to 1");
    options.near_limit_ratio = static_cast<float>(ratio);
  }
  return options;
}

}  // namespace

std::shared_ptr<const EnvoyRules> read_envoy_rules(const Mapping& api, const Context& context) {
  const std::vector<Value> roots = api.items("envoy_rules", 1024);
  if (roots.empty()) {
    api.forbid({"envoy_options"}, "has no effect without envoy_rules");
    return nullptr;
  }
  auto rules = std::make_shared<EnvoyRules>();
  if (const auto options = api.find("envoy_options")) rules->options = read_envoy_options(*options);
  RuleReader reader(*rules, context);
  for (const Value& root : roots) {
    const std::filesystem::path path = context.path(root, root.text());
    context.files.named().envoy_rules.insert(path);
    const std::vector<TreeFile> files = unpack_file_tree(
        *root.parse([&](std::string_view) { return &context.files.read_tree(path); }));
    if (files.empty()) context.warn(root.where(), "this folder holds no rules");
    for (const TreeFile& file : files) {
      if (file.is_yaml) {
        reader.read_file(file);
      } else {
        context.warn({file.path}, "not read as rules, since its name does not end in .yaml");
      }
    }
  }
  return rules;
}

}  // namespace headgate::config
