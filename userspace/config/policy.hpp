#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/edge_policy.hpp"
#include "config/history_policy.hpp"
#include "model/limit.hpp"
#include "model/records.hpp"
#include "net/address_set.hpp"
#include "net/listener.hpp"
#include "net/redis_options.hpp"

namespace headgate {

struct ClientsPolicy {
  AddressSet proxies;
  int ipv6_prefix = 64;
};

enum class HeaderDialect : std::uint8_t { kDraft6, kDraft7, kDraft8, kXRateLimit };

struct JwtIssuer {
  std::string issuer;
  std::vector<std::string> audiences;  // empty: any
  std::string keys_json;               // a file's, checked; empty with a URL
  std::string keys_url;
  std::string ca_pem;  // empty: the system's
  // The names of claims; empty when unset.
  std::string user_claim = "sub";
  std::string tenant_claim;
  std::string tier_claim;
};

struct EnvoyRules;

struct ApiPolicy {
  std::vector<ListenAddress> listen;
  std::optional<ListenAddress> grpc_listen;
  std::optional<ListenAddress> metrics_listen;
  unsigned threads = 0;  // 0: one for each CPU that the process may use
  std::string token;     // empty: none is asked for
  std::optional<TlsIdentity> tls;
  std::vector<HeaderDialect> headers;
  std::string default_tier;
  // Empty when unset.
  std::string key_header;
  std::string ip_header;
  std::string user_header;
  std::string tenant_header;
  std::string tier_header;
  std::string request_id_header;
  AddressSet allow;
  std::vector<Limit> limits;
  // For an address. Absent: unlimited.
  std::optional<Limit> preflights;
  std::optional<Limit> unknown_keys;              // at /v1/rate-limit
  std::shared_ptr<const EnvoyRules> envoy_rules;  // null: none
  Micros drain_time{};
  std::vector<JwtIssuer> jwt;
};

enum class CounterPlace : std::uint8_t { kMemory, kRedis, kMemcached };

struct StorePolicy {
  // Where keys, tenants and bans live. Absent: in this host's SQLite alone.
  std::optional<RedisPolicy> redis;
  // Where counters live. kRedis is the same Redis.
  CounterPlace counters = redis ? CounterPlace::kRedis : CounterPlace::kMemory;
  std::vector<HostPort> memcached;  // with kMemcached only
  std::string prefix = "headgate";
  Micros timeout = std::chrono::milliseconds(50);
  OnFailure on_failure = OnFailure::kLocal;
  std::uint64_t max_memory_bytes = 256'000'000;
};

enum class AdminRight : std::uint8_t { kRead, kKeys, kBans, kOperate };
inline constexpr auto kAdminRightWords =
    std::to_array<std::string_view>({"read", "keys", "bans", "operate"});
using AdminRights = std::bitset<kAdminRightWords.size()>;

struct AdminToken {
  std::string name;
  SecretHash secret_hash{};
  AdminRights may;
};

struct AdminPolicy {
  std::vector<ListenAddress> listen;
  std::optional<TlsIdentity> tls;
  std::vector<AdminToken> tokens;
};

struct SlowDown {
  double above_share = 0;  // of a limit used, from 0 to 1
  Micros max{};
};

struct Tier {
  std::string name;
  bool unlimited = false;
  std::vector<Limit> limits;
  std::optional<SlowDown> slow_down;
};

struct Route {
  std::string name;
  std::vector<std::string> methods;  // upper case; empty: any
  std::vector<std::string> hosts;    // lower case patterns; empty: any
  std::string path;                  // the pattern as written; empty: any
  std::string action;                // empty: any
  bool exempt = false;
  bool tier_limits = true;
  std::optional<std::int64_t> cost;
  std::vector<Limit> limits;
};

struct AutoBanPolicy {
  Limit after;                    // a sliding window of refusals, per ip
  std::vector<Micros> durations;  // never empty
  std::vector<PortRange> ports;   // empty: all traffic
};

struct AnomalyPolicy {
  double factor = 10;
  std::int64_t at_least_count = 100;
  Micros at_least_period = std::chrono::minutes(1);
};

struct LogPolicy {
  std::string level = "info";  // debug, info, warn or error
  bool json = false;
};

// A whole configuration, validated. It never changes: a reload makes another.
struct Policy {
  ClientsPolicy clients;
  EdgePolicy edge;
  ApiPolicy api;
  AdminPolicy admin;
  StorePolicy store;
  std::map<std::string, Tier, std::less<>> tiers;
  std::vector<Route> routes;
  std::optional<AutoBanPolicy> bans;
  AnomalyPolicy anomalies;
  HistoryPolicy history;
  std::vector<WebhookPolicy> webhooks;
  LogPolicy log;
};

using PolicyPtr = std::shared_ptr<const Policy>;

}  // namespace headgate
