#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/context.hpp"
#include "config/limit_reader.hpp"

// One reader for each large section of the file. An absent section is read as a null value.
namespace headgate::config {

// `interfaces`, when not empty, replace the section's.
EdgePolicy read_edge(const Value& section, const Value& default_rules,
                     const std::vector<std::string>& interfaces, const Context& context);

Mapping api_keys(const Value& section);
ApiPolicy read_api(const Mapping& keys, const Context& context, LimitReader& limits);

std::vector<JwtIssuer> read_jwt_issuers(const Mapping& api, const Context& context);
AdminPolicy read_admin(const Value& section, const Context& context, const ApiPolicy& api);
// Null if the section names none.
std::shared_ptr<const EnvoyRules> read_envoy_rules(const Mapping& api, const Context& context);

StorePolicy read_store(const Value& section, const Context& context);

HistoryPolicy read_history(const Value& section);
std::vector<WebhookPolicy> read_webhooks(const Value& list, const Context& context);

Tier read_tier(const std::string& name, const Value& value, LimitReader& limits);
std::vector<Route> read_routes(const Value& list, const Context& context, LimitReader& limits);

}  // namespace headgate::config
