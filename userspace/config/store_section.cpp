#include <fmt/format.h>

#include <algorithm>

#include <boost/url/pct_string_view.hpp>

#include "base/number.hpp"
#include "base/text.hpp"
#include "config/keywords.hpp"
#include "config/pem.hpp"
#include "config/quantities.hpp"
#include "config/sections.hpp"

// The URL may hold a password, so no message here quotes any of it.
namespace headgate::config {
namespace {

using namespace std::chrono_literals;
using Topology = RedisPolicy::Topology;

constexpr std::int64_t kMinStoreMemoryBytes = 64'000;

// Removes the text up to the separator, and the separator, and returns the text.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + separator.size()));
  return taken;
}

// Only the escapes are Boost.URL's to read: a password may hold an "@" or "/" that is not escaped,
// and a URL with several hosts is none by RFC 3986.
std::string decode_userinfo(std::string_view text) {
  if (const auto encoded = boost::urls::make_pct_string_view(text)) return encoded->decode();
  throw InputError("the URL's user or password has a % that starts no escape",
                   "write it as %25, or move the password to store.password_file");
}

HostPort parse_redis_host(std::string_view text, std::uint16_t default_port) {
  std::string_view host;
  bool valid = false;
  if (text.starts_with('[') && text.find(']') != std::string_view::npos) {
    host = take_until(text, "]").substr(1);
    valid = parse_address(host) && take_until(text, ":").empty();
  } else {
    host = take_until(text, ":");
    valid = !host.empty() && lowercase(host).find_first_not_of(
                                 "abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
  }
  const auto port = text.empty() ? default_port : parse_port(text);
  if (!valid || port.value_or(0) == 0) {
    throw InputError("the URL has no valid host and port",
                     "write them as in redis://10.0.0.5:6379 or redis://[::1]:6379");
  }
  return {std::string(host), *port};
}

RedisPolicy parse_redis_scheme(std::string_view& url) {
  const bool has_scheme = url.find("://") != std::string_view::npos;
  const std::string scheme = lowercase(take_until(url, "://"));
  std::string_view topology = scheme;
  const std::string_view protocol = take_until(topology, "+");
  RedisPolicy redis{.topology = topology == "cluster"    ? Topology::kCluster
                                : topology == "sentinel" ? Topology::kSentinel
                                                         : Topology::kSingle,
                    .tls = protocol == "rediss" || protocol == "valkeys"};
  if (!has_scheme || (!redis.tls && protocol != "redis" && protocol != "valkey") ||
      (redis.topology == Topology::kSingle && !topology.empty())) {
    throw InputError("this is not the URL of a store",
                     "write memory, redis://HOST, redis+cluster://HOST,HOST or "
                     "redis+sentinel://HOST,HOST/NAME; rediss in place of redis adds TLS");
  }
  return redis;
}

RedisPolicy parse_redis_url(std::string_view url) {
  RedisPolicy redis = parse_redis_scheme(url);
  if (const std::size_t at = url.rfind('@'); at != std::string_view::npos) {
    std::string_view userinfo = url.substr(0, at);
    redis.user = decode_userinfo(take_until(userinfo, ":"));
    redis.password = decode_userinfo(userinfo);
    url.remove_prefix(at + 1);
  }
  if (url.find_first_of("?#") != std::string_view::npos)
    throw InputError("the URL takes no options", "set them as keys of store");

  const bool sentinel = redis.topology == Topology::kSentinel;
  std::string_view hosts = take_until(url, "/");
  do {
    redis.hosts.push_back(parse_redis_host(trim(take_until(hosts, ",")), sentinel ? 26379 : 6379));
  } while (!hosts.empty());
  if (redis.topology == Topology::kSingle && redis.hosts.size() > 1) {
    throw InputError("the URL names several hosts for a single server",
                     "start it with redis+cluster:// or redis+sentinel://");
  }

  if (sentinel) redis.primary_name = take_until(url, "/");
  if (sentinel && redis.primary_name.empty()) {
    throw InputError("the URL does not name the primary that the sentinels watch",
                     "end it with the name, as in redis+sentinel://HOST:26379/mymaster");
  }
  const auto database = url.empty() ? std::uint16_t{0} : parse_number<std::uint16_t>(url);
  if (!database)
    throw InputError("the URL's database is not a number", "end it with /0, or omit it");
  if (*database != 0 && redis.topology == Topology::kCluster)
    throw InputError("Redis Cluster has only database 0", "use store.prefix to keep data apart");
  redis.database = *database;
  return redis;
}

RedisPolicy read_redis(const Value& url, const Mapping& keys, const Context& context) {
  RedisPolicy redis = url.parse(parse_redis_url);
  if (!redis.password.empty()) keys.forbid({"password_file"}, "conflicts with the URL's password");
  if (const auto file = keys.find("password_file")) redis.password = context.secret(*file);
  if (const auto file = keys.find("ca_file")) {
    if (!redis.tls)
      file->fail("ca_file is set, but the URL has no TLS", "start the URL with rediss");
    redis.ca_pem = read_certificates(*file, context);
  }
  return redis;
}

}  // namespace

StorePolicy read_store(const Value& section, const Context& context) {
  const Mapping keys(
      section, "store",
      {"url", "password_file", "ca_file", "prefix", "timeout", "on_failure", "max_memory"});
  StorePolicy store;
  if (const auto url = keys.find("url"); url && !url->is_word("memory"))
    store.redis = read_redis(*url, keys, context);
  if (const auto prefix = keys.find("prefix")) store.prefix = prefix->name();
  if (const auto timeout = keys.find("timeout")) store.timeout = timeout->duration(1ms, 1min);
  if (const auto on_failure = keys.find("on_failure"))
    store.on_failure = on_failure->choice<OnFailure>(kOnFailureWords);
  if (const auto memory = keys.find("max_memory")) {
    const std::int64_t bytes = memory->parse(parse_size_bytes);
    if (bytes < kMinStoreMemoryBytes) memory->fail("max_memory must be at least 64kB");
    store.max_memory_bytes = bytes;
  }
  return store;
}

}  // namespace headgate::config
