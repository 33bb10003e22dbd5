#include "config/load_policy.hpp"

#include <fmt/format.h>

#include <array>

#include "config/built_in.hpp"
#include "config/sections.hpp"

namespace headgate {
namespace config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxTiers = 1024;

ClientsPolicy read_clients(const Value& section, const Context& context) {
  const Mapping keys(section, "clients", {"proxies", "ipv6_prefix"});
  ClientsPolicy clients{.proxies = context.addresses(keys.items("proxies"))};
  if (const auto prefix = keys.find("ipv6_prefix"))
    clients.ipv6_prefix = static_cast<int>(prefix->count(32, 128));
  return clients;
}

AutoBanPolicy read_bans(const Value& section, const Value& default_after) {
  const Mapping keys(section, "bans", {"after", "durations", "ports"});
  const Value after = keys.find("after").value_or(default_after);
  AutoBanPolicy bans{
      .after = read_rate(after), .durations = {1min, 10min, 1h}, .ports = {{80, 80}, {443, 443}}};
  if (bans.after.count == 0) after.fail("after must be at least 1 a period");
  bans.after.algorithm = Algorithm::kSlidingWindow;
  bans.after.period.calendar_month = false;
  bans.after.per = Per::kIp;
  bans.after.counter_id = counter_id(bans.after, {Scope::Kind::kBans});
  bans.after.name = "bans";

  if (const auto durations = keys.find("durations")) {
    bans.durations.clear();
    for (const Value& item : durations->items(16))
      bans.durations.push_back(item.duration(1s, kMaxPeriod));
    if (bans.durations.empty()) durations->fail("durations is empty", "write [1min, 10min, 1h]");
  }
  if (const auto ports = keys.find("ports")) {
    if (ports->items().empty()) ports->fail("ports is empty", R"(list some, or write "all")");
    bans.ports = ports->is_word("all") ? std::vector<PortRange>{} : read_ports(*ports);
  }
  return bans;
}

AnomalyPolicy read_anomalies(const Value& section) {
  const Mapping keys(section, "anomalies", {"factor", "at_least"});
  AnomalyPolicy anomalies;
  if (const auto factor = keys.find("factor")) {
    anomalies.factor = factor->decimal("x");
    if (anomalies.factor <= 1) factor->fail("factor must be above 1");
  }
  if (const auto at_least = keys.find("at_least")) {
    const Limit rate = read_rate(*at_least);
    anomalies.at_least_count = rate.count;
    anomalies.at_least_period = rate.period.length;
  }
  return anomalies;
}

LogPolicy read_log(const Value& section) {
  constexpr auto kLevels = std::to_array<std::string_view>({"debug", "info", "warn", "error"});
  constexpr auto kFormats = std::to_array<std::string_view>({"text", "json"});
  const Mapping keys(section, "log", {"level", "format"});
  LogPolicy log;
  if (const auto level = keys.find("level"))
    log.level = level->is_word("warning") ? "warn" : kLevels[level->choice(kLevels)];
  if (const auto format = keys.find("format")) log.json = format->choice<bool>(kFormats);
  return log;
}

std::map<std::string, Value> gather_tiers(const Value& section, const Value& built_in) {
  std::map<std::string, Value> tiers;
  for (const Value& source : {section, built_in}) {
    for (const auto& [key, value] : source.entries()) {
      if (value.is_null())
        key.fail(fmt::format("tier {} has no limits", key.quoted()), R"(add "limits: [60/min]")");
      tiers.emplace(key.name(), value);
    }
  }
  if (tiers.size() > kMaxTiers)
    section.fail(fmt::format("there are {} tiers, and the most is {}", tiers.size(), kMaxTiers));
  return tiers;
}

LoadedPolicy read_policy(const Document& document, const std::filesystem::path& folder,
                         const std::vector<std::string>& interfaces, FileSource& files) {
  const Document built_in("", kBuiltIn);
  const Mapping defaults({built_in, built_in.root(), ""}, "", {"rules", "tiers", "ban_after"});
  const Mapping keys({document, document.root(), "the configuration"}, "the configuration",
                     {"clients", "edge", "api", "admin", "store", "tiers", "routes", "bans",
                      "anomalies", "history", "webhooks", "log"});
  const YamlNode absent;
  const auto section = [&](std::string_view key) {
    return keys.find(key).value_or(Value(document, absent, key));
  };

  Warnings warnings;
  Context context{.folder = folder, .files = files, .warnings = warnings};
  const auto tiers = gather_tiers(section("tiers"), *defaults.find("tiers"));
  for (const auto& [name, value] : tiers) context.tier_names.emplace_back(name);

  auto policy = std::make_shared<Policy>();
  policy->clients = read_clients(section("clients"), context);
  policy->edge = read_edge(section("edge"), *defaults.find("rules"), interfaces, context);
  policy->store = read_store(section("store"), context);

  const Mapping api = api_keys(section("api"));
  const auto refund = api.find("refund");
  LimitReader limits(context, policy->store.on_failure,
                     refund ? read_statuses(*refund) : StatusSet{});
  policy->api = read_api(api, context, limits);
  policy->admin = read_admin(section("admin"), context, policy->api);
  for (const auto& [name, value] : tiers) policy->tiers[name] = read_tier(name, value, limits);
  policy->routes = read_routes(section("routes"), context, limits);
  limits.name_the_unnamed(*policy);

  if (const auto bans = keys.find("bans"); bans && !bans->is_word("off"))
    policy->bans = read_bans(*bans, *defaults.find("ban_after"));
  policy->anomalies = read_anomalies(section("anomalies"));
  policy->history = read_history(section("history"));
  policy->webhooks = read_webhooks(section("webhooks"), context);
  policy->log = read_log(section("log"));
  return {.policy = std::move(policy),
          .files = files.files(),
          .warnings = std::move(warnings),
          .named = files.named()};
}

LoadedPolicy read_policy(const PolicySource& source, FileSource files) {
  if (!source.path) return read_policy(Document("", ""), "/", source.interfaces, files);
  const Document document(source.path->string(), files.read(*source.path, kMaxDocumentBytes));
  LoadedPolicy loaded = read_policy(document, std::filesystem::absolute(*source.path).parent_path(),
                                    source.interfaces, files);
  loaded.file_is_empty = Value(document, document.root(), "").is_null();
  return loaded;
}

}  // namespace
}  // namespace config

LoadedPolicy load_policy(const PolicySource& source) { return config::read_policy(source, {}); }

LoadedPolicy load_policy(const PolicySource& source, const PolicyFiles& already_read) {
  return config::read_policy(source, {already_read, config::FileSource::Others::kMissing});
}

LoadedPolicy load_policy_with(const PolicySource& source, const PolicyFiles& substitutes) {
  return config::read_policy(source, {substitutes, config::FileSource::Others::kOnDisk});
}

LoadedPolicy parse_policy(std::string_view yaml, const std::filesystem::path& folder) {
  config::FileSource files;
  return config::read_policy(config::Document("headgate.yaml", yaml), folder, {}, files);
}

}  // namespace headgate
