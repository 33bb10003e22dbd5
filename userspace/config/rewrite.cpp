#include "config/rewrite.hpp"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "config/built_in.hpp"
#include "config/document.hpp"
#include "config/quantities.hpp"

namespace headgate {
namespace config {
namespace {

// A URL is the one place where a configuration holds a secret rather than naming its file. A user
// with no password goes too, since some clients take that for the password.
std::string without_password(const std::string& text) {
  const std::size_t scheme = text.find("://");
  const std::size_t at = text.rfind('@');
  if (at == std::string::npos || scheme > at) return text;
  const std::size_t colon = text.find(':', scheme + 3);
  const std::size_t start = colon < at ? colon + 1 : scheme + 3;
  if (start == at) return text;
  return fmt::format("{}{}{}", text.substr(0, start), kPasswordPlaceholder, text.substr(at));
}

// From the document and not the text, so that aliases are written out and can be changed apart.
YAML::Node editable(const YamlNode& node, int depth = 0) {
  if (node.kind == YamlNode::Kind::kNull) return YAML::Node(YAML::NodeType::Null);
  if (node.kind == YamlNode::Kind::kScalar) return YAML::Node(without_password(node.text));
  const bool is_list = node.kind == YamlNode::Kind::kList;
  YAML::Node copy(is_list ? YAML::NodeType::Sequence : YAML::NodeType::Map);
  for (std::size_t i = 0; i < node.children.size(); i += is_list ? 1 : 2) {
    if (is_list)
      copy.push_back(editable(*node.children[i], depth + 1));
    else
      copy.force_insert(node.children[i]->text, editable(*node.children[i + 1], depth + 1));
  }
  const auto is_scalar = [](const YamlNode* child) {
    return child->kind == YamlNode::Kind::kScalar;
  };
  if (depth > 1 && std::ranges::all_of(node.children, is_scalar))
    copy.SetStyle(YAML::EmitterStyle::Flow);
  return copy;
}

bool is_set(const YAML::Node& node) { return node.IsDefined() && !node.IsNull(); }

// A lone value stands for a list of one.
std::vector<YAML::Node> items_of(const YAML::Node& list) {
  if (!list.IsSequence()) return {list};
  return {list.begin(), list.end()};
}

bool is_replaced_by(const YAML::Node& old, const ClientLimit& limit) {
  if (old.IsScalar() && equal_ignoring_case(trim(old.Scalar()), "unlimited")) return true;
  if (old.IsMap()) {
    if (is_set(old["unit"]) || is_set(old["concurrent"])) return false;
    const std::string_view per = limit.at_edge ? "ip" : "caller";
    if (is_set(old["per"]) && !equal_ignoring_case(trim(old["per"].Scalar()), per)) return false;
  }
  const Rate rate = parse_rate((old.IsMap() ? old["rate"] : old).Scalar());
  if (!limit.at_edge && rate.period >= kShortestQuotaPeriod) return false;
  return (rate.of == Rate::Of::kBytes) == limit.counts_bytes;
}

YAML::Node limits_with(const ClientLimit& limit, const YAML::Node& old_limits) {
  YAML::Node bucket;
  bucket.SetStyle(YAML::EmitterStyle::Flow);
  if (limit.at_edge) bucket["per"] = "ip";
  bucket["rate"] = limit.rate_text();
  bucket["burst"] = limit.burst_text();
  if (limit.shadow) bucket["shadow"] = "true";

  YAML::Node limits;
  limits.push_back(bucket);
  for (const YAML::Node& old : items_of(old_limits)) {
    if (!is_replaced_by(old, limit)) {
      limits.push_back(old);
      continue;
    }
    for (const char* setting : {"refund", "on_failure"}) {
      if (old.IsMap() && is_set(old[setting]) && !is_set(std::as_const(bucket)[setting]))
        bucket[setting] = old[setting];
    }
  }
  return limits;
}

void replace_in_rule(YAML::Node edge, const YAML::Node& built_in, const ClientLimit& limit) {
  if (!is_set(edge["rules"])) edge["rules"] = built_in["rules"];
  for (YAML::Node& rule : items_of(edge["rules"])) {
    if (trim(rule["name"].Scalar()) != limit.name) continue;
    rule["limits"] = limits_with(limit, rule["limits"]);
    rule.SetStyle(YAML::EmitterStyle::Block);
  }
}

void replace_in_tier(YAML::Node tiers, const YAML::Node& built_in, const ClientLimit& limit) {
  const YAML::Node old =
      is_set(tiers[limit.name]) ? tiers[limit.name] : built_in["tiers"][limit.name];
  YAML::Node tier = old.IsMap() ? YAML::Clone(old) : YAML::Node();
  tier["limits"] = limits_with(limit, old.IsMap() ? old["limits"] : old);
  tier.SetStyle(YAML::EmitterStyle::Block);
  tiers[limit.name] = tier;
}

}  // namespace
}  // namespace config

std::string ClientLimit::rate_text() const {
  const std::uint64_t count = counts_bytes ? per_minute / 1000 : per_minute;
  const bool per_second = count % 60 == 0;
  return fmt::format("{}{}/{}", per_second ? count / 60 : count, counts_bytes ? "kB" : "",
                     per_second ? "s" : "min");
}

std::string ClientLimit::burst_text() const {
  return fmt::format("{}{}", burst, counts_bytes ? "B" : "");
}

std::string with_client_limits(std::string_view yaml, std::span<const ClientLimit> limits) {
  YAML::Node root = config::editable(config::Document("", yaml).root());
  const YAML::Node built_in = config::editable(config::Document("", config::kBuiltIn).root());
  for (const ClientLimit& limit : limits) {
    if (limit.at_edge)
      config::replace_in_rule(root["edge"], built_in, limit);
    else
      config::replace_in_tier(root["tiers"], built_in, limit);
  }
  return YAML::Dump(root) + "\n";
}

}  // namespace headgate
