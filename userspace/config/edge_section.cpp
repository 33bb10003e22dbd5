#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "config/keywords.hpp"
#include "config/precedence.hpp"
#include "config/quantities.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

using namespace std::chrono_literals;

// A frame larger than the burst never passes, however long its sender waits.
constexpr std::uint64_t kJumboFrameBytes = 16'384;
constexpr std::uint64_t kEthernetFrameBytes = 1'514;

// Where `location update` keeps libloc's database, then where Debian ships it.
constexpr std::array kSystemDatabases{"/var/lib/location/database.db",
                                      "/usr/share/libloc-location/location.db"};

std::string parse_interface_name(std::string_view name) {
  constexpr std::size_t kMaxBytes = 15;
  const auto forbidden = [](unsigned char c) { return c <= ' ' || c == '/' || c == ':'; };
  if (name.empty() || name.size() > kMaxBytes || name == "." || name == ".." ||
      std::ranges::any_of(name, forbidden)) {
    throw InputError(fmt::format("{} is not the name of an interface", quote_unless_secret(name)),
                     R"("ip link" lists them)");
  }
  return std::string(name);
}

SourceList read_sources(const std::vector<Value>& items, const Context& context) {
  SourceList list;
  for (const Value& item : items) {
    if (auto file = context.list_file(item)) {
      list.files.push_back(*std::move(file));
      continue;
    }
    const std::string_view text = item.text();
    const auto tier = after_prefix(text, "tier:");
    if ((tier || item.is_word("proxies")) && item.key() != "from")
      item.fail(fmt::format("{} works only in a rule's from", item.quoted()));
    if (tier) {
      list.tiers.push_back(context.tier(item, *tier));
    } else if (item.is_word("proxies")) {
      list.proxies = true;
    } else {
      list.entries.push_back({item.parse(parse_source_entry), std::string(text), item.where()});
      if (parse_prefix(text) == nat64_form({kAllIpv4.first, 96})) {
        context.warn(item.where(),
                     fmt::format("{} matches nothing, since a client behind NAT64 counts as its "
                                 "IPv4 address; name IPv4 networks",
                                 item.quoted()));
      }
    }
  }
  return list;
}

EdgeLimit read_edge_rate(const Value& value) {
  if (const std::string_view text = value.text();
      !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos) {
    value.fail(fmt::format("rate {} has no period", value.quoted()),
               fmt::format(R"(write "{0}/s" for packets or "{0}Mbit/s" for bandwidth)",
                           text.substr(0, 20)));
  }
  const Rate rate = value.parse(parse_rate);
  if (rate.of == Rate::Of::kRequests) {
    value.fail("the edge sees packets, not requests",
               "limit new connections here with \"syn: true\", and requests under tiers or routes");
  }
  const auto count = static_cast<std::uint64_t>(rate.count);
  const bool bytes = rate.of == Rate::Of::kBytes;
  return {.unit = bytes ? EdgeUnit::kBytes : EdgeUnit::kPackets,
          .count = count,
          .period = rate.period,
          .burst = bytes && count != 0 ? std::max(count, kJumboFrameBytes) : count,
          .where = value.where()};
}

EdgeLimit read_edge_limit(const Value& value, const Context& context) {
  if (!value.is_mapping()) return read_edge_rate(value);
  const Mapping keys(value, "an edge limit", {"per", "rate", "burst", "shadow", "algorithm"});
  EdgeLimit limit = read_edge_rate(keys.require("rate", R"(add one, such as "rate: 100/s")"));
  if (const auto per = keys.find("per")) limit.per = per->choice<EdgePer>(kEdgePerWords);
  if (const auto shadow = keys.find("shadow")) limit.shadow = shadow->boolean();
  if (const auto algorithm = keys.find("algorithm");
      algorithm && algorithm->choice<Algorithm>(kAlgorithmWords) != Algorithm::kTokenBucket)
    algorithm->fail("the edge has token buckets only", "remove algorithm");
  if (limit.count == 0) keys.forbid({"burst"}, "does not apply to a rate of 0, which drops all");
  const auto burst = keys.find("burst");
  if (!burst) return limit;
  if (limit.unit == EdgeUnit::kPackets) {
    limit.burst = burst->count(1, kMaxAmount);
    return limit;
  }
  limit.burst = burst->parse(parse_size_bytes);
  if (limit.burst == 0) burst->fail("burst must be above 0", "a rate of 0 drops everything");
  if (limit.burst < kEthernetFrameBytes) {
    context.warn(burst->where(),
                 fmt::format("a burst of {} bytes is less than one full frame, and a frame larger "
                             "than the burst never passes",
                             limit.burst));
  }
  return limit;
}

std::vector<EdgeLimit> read_edge_limits(const Value& list, const Context& context) {
  std::vector<EdgeLimit> limits;
  if (list.is_word("unlimited")) return limits;
  for (const Value& item : list.items(kMaxLimitsPerEdgeRule)) {
    const EdgeLimit limit = read_edge_limit(item, context);
    limits.insert(std::ranges::upper_bound(limits, limit.per, {}, &EdgeLimit::per), limit);
  }
  return limits;
}

EdgeRule read_rule(const Value& value, const Context& context) {
  const Mapping keys(value, "a rule",
                     {"name", "from", "protocol", "ports", "source_ports", "syn", "limits"});
  EdgeRule rule;
  rule.name = keys.require("name", "its buckets and metrics go by its name").name();
  if (const auto from = keys.condition("from")) rule.from = read_sources(from->items(), context);
  if (const auto protocol = keys.condition("protocol"))
    rule.protocol = protocol->choice<Protocol>(kProtocolWords);
  if (rule.protocol == Protocol::kIcmp)
    keys.forbid({"ports", "source_ports"}, "does not apply to icmp");
  if (const auto ports = keys.condition("ports")) rule.ports = read_ports(*ports);
  if (const auto ports = keys.condition("source_ports")) rule.source_ports = read_ports(*ports);
  if (const auto syn = keys.condition("syn")) rule.syn = syn->boolean();
  if (rule.syn && rule.protocol == Protocol::kAny) rule.protocol = Protocol::kTcp;
  if (rule.syn && rule.protocol != Protocol::kTcp) keys.forbid({"syn"}, "applies only to tcp");
  rule.limits = read_edge_limits(
      keys.require("limits", R"(add some, or "limits: unlimited" to pass all that it matches)"),
      context);
  return rule;
}

std::vector<EdgeRule> read_rules(const Value& list, const Context& context) {
  const std::vector<Value> items = list.items(kMaxEdgeRules);
  std::vector<EdgeRule> rules;
  for (const Value& item : items) {
    EdgeRule rule = read_rule(item, context);
    if (std::ranges::count(rules, rule.name, &EdgeRule::name) != 0)
      item.fail(fmt::format("two rules are named {}", quote(rule.name)), "rename one of them");
    rules.push_back(std::move(rule));
  }
  warn_of_hiding(rules, items, context);
  return rules;
}

PromotionPolicy read_promotion(const Value& value) {
  const Mapping keys(value, "edge.promotion", {"for", "addresses_per_caller"});
  PromotionPolicy promotion;
  if (const auto lasts = keys.find("for")) promotion.lasts = lasts->duration(1s, 30 * 24h);
  if (const auto addresses = keys.find("addresses_per_caller"))
    promotion.addresses_per_caller = addresses->count(1, 4096);
  return promotion;
}

FloodMode read_flood_mode(const Value& value) {
  // Tools that rewrite YAML 1.1 turn on and off into these.
  if (value.is_word("true") || value.is_word("yes")) return FloodMode::kOn;
  if (value.is_word("false") || value.is_word("no")) return FloodMode::kOff;
  return value.choice<FloodMode>(std::to_array<std::string_view>({"off", "shadow", "on"}));
}

FloodPolicy read_floods(const Value& value) {
  if (!value.is_mapping()) {
    const FloodMode mode = read_flood_mode(value);
    return {mode, mode, mode, mode, mode};
  }
  const Mapping keys(value, "edge.floods", {"mode", "syn", "tcp", "udp", "fragments", "limit"});
  const auto mode_of = [&](std::string_view key, FloodMode otherwise) {
    const auto given = keys.find(key);
    return given ? read_flood_mode(*given) : otherwise;
  };
  const FloodMode mode = mode_of("mode", FloodMode::kOn);
  return {mode_of("syn", mode), mode_of("tcp", mode), mode_of("udp", mode),
          mode_of("fragments", mode), mode_of("limit", mode)};
}

void warn_of_missing_networks(const EdgePolicy& edge, const Context& context) {
  constexpr std::string_view kCause = "since edge.networks names no data on ASNs and countries";
  const auto check = [&](const SourceList& list) {
    const auto found = std::ranges::find_if(list.entries, [](const SourceList::Written& written) {
      return !std::holds_alternative<Range>(written.entry);
    });
    if (found != list.entries.end())
      context.warn(found->where, fmt::format("{} matches nothing, {}", quote(found->text), kCause));
  };
  check(edge.allow);
  check(edge.deny);
  for (const EdgeRule& rule : edge.rules) {
    check(rule.from);
    for (const EdgeLimit& limit : rule.limits) {
      if (limit.per != EdgePer::kAsn && limit.per != EdgePer::kCountry) continue;
      if (limit.where.file.empty()) {
        context.warnings.emplace_back(
            "the default ASN limit is off, since there is no data on ASNs: install "
            "libloc-database, or name a file in edge.networks");
      } else {
        context.warn(limit.where,
                     fmt::format("this limit per {} is off, {}", keyword(limit.per), kCause));
      }
    }
  }
}

}  // namespace

EdgePolicy read_edge(const Value& section, const Value& default_rules,
                     const std::vector<std::string>& interfaces, const Context& context) {
  const Mapping keys(section, "edge",
                     {"interfaces", "mode", "on_exit", "max_sources", "networks", "allow", "deny",
                      "promotion", "floods", "rules"});
  EdgePolicy edge;
  const auto add_interface = [&](const std::string& name) {
    if (std::ranges::count(edge.interfaces, name) == 0) edge.interfaces.push_back(name);
  };
  for (const Value& item : keys.items("interfaces", 256))
    add_interface(item.parse(parse_interface_name));
  if (!interfaces.empty()) edge.interfaces.clear();
  for (const std::string& name : interfaces) add_interface(parse_interface_name(name));

  if (const auto mode = keys.find("mode")) edge.mode = mode->choice<AttachMode>(kAttachModeWords);
  if (const auto on_exit = keys.find("on_exit"))
    edge.detach_on_exit =
        on_exit->choice<bool>(std::to_array<std::string_view>({"keep", "detach"}));
  if (const auto sources = keys.find("max_sources"))
    edge.max_sources = static_cast<std::uint32_t>(sources->count(1, 64'000'000));

  if (const auto networks = keys.find("networks")) {
    for (const Value& item : networks->items(64)) {
      const std::string_view text = item.text();
      edge.networks.push_back(context.path(item, after_prefix(text, "file:").value_or(text)));
    }
  } else {
    const auto* found = std::ranges::find_if(
        kSystemDatabases, [&](const char* path) { return context.files.exists(path); });
    if (found != kSystemDatabases.end()) edge.networks.emplace_back(*found);
  }

  edge.allow = read_sources(keys.items("allow"), context);
  edge.deny = read_sources(keys.items("deny"), context);
  if (const auto promotion = keys.find("promotion")) edge.promotion = read_promotion(*promotion);
  if (const auto floods = keys.find("floods")) edge.floods = read_floods(*floods);
  edge.rules = read_rules(keys.find("rules").value_or(default_rules), context);
  edge.configured = !section.is_null() || !edge.interfaces.empty();
  if (edge.configured && edge.networks.empty()) warn_of_missing_networks(edge, context);
  return edge;
}

}  // namespace headgate::config
