#include "config/store_url.hpp"

#include <fmt/format.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include <boost/url/pct_string_view.hpp>

#include "base/input_error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "config/context.hpp"
#include "net/address.hpp"

namespace headgate::config {
namespace {

using Topology = RedisPolicy::Topology;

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

HostPort parse_host(std::string_view text, std::uint16_t default_port, std::string_view scheme) {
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
                     fmt::format("write them as in {0}://10.0.0.5:{1} or {0}://[::1]:{1}", scheme,
                                 default_port));
  }
  return {std::string(host), *port};
}

std::vector<HostPort> parse_hosts(std::string_view text, std::uint16_t default_port,
                                  std::string_view scheme) {
  std::vector<HostPort> hosts;
  do {
    hosts.push_back(parse_host(trim(take_until(text, ",")), default_port, scheme));
  } while (!text.empty());
  return hosts;
}

[[noreturn]] void refuse_scheme() {
  throw InputError("this is not the URL of a store",
                   "write memory, redis://HOST, redis+cluster://HOST,HOST, "
                   "redis+sentinel://HOST,HOST/NAME, redis+unix:///PATH or memcached://HOST,HOST; "
                   "rediss in place of redis adds TLS");
}

void refuse_options(std::string_view url) {
  if (url.find_first_of("?#") != std::string_view::npos)
    throw InputError("the URL takes no options", "set them as keys of store");
}

RedisPolicy parse_redis_scheme(std::string_view scheme) {
  const std::string_view protocol = take_until(scheme, "+");
  RedisPolicy redis{.topology = scheme == "cluster"    ? Topology::kCluster
                                : scheme == "sentinel" ? Topology::kSentinel
                                                       : Topology::kSingle,
                    .tls = protocol == "rediss" || protocol == "valkeys"};
  if ((!redis.tls && protocol != "redis" && protocol != "valkey") ||
      (redis.topology == Topology::kSingle && !scheme.empty()))
    refuse_scheme();
  return redis;
}

void take_login(std::string_view& url, RedisPolicy& redis) {
  const std::size_t at = url.rfind('@');
  if (at == std::string_view::npos) return;
  std::string_view userinfo = url.substr(0, at);
  redis.user = decode_userinfo(take_until(userinfo, ":"));
  redis.password = decode_userinfo(userinfo);
  url.remove_prefix(at + 1);
}

// As redis-py and go-redis write it: [USER:PASSWORD@]/PATH[?db=N].
RedisPolicy parse_socket_url(std::string_view url) {
  RedisPolicy redis;
  // A path may hold an "@", as those of systemd's instances do.
  if (!url.starts_with('/')) take_login(url, redis);
  const std::string_view path = take_until(url, "?");
  std::optional<std::uint16_t> database = 0;
  if (!url.empty())
    database = parse_number<std::uint16_t>(url.starts_with("db=") ? url.substr(3) : "");
  if (!path.starts_with('/') || printable(path) != path || !database) {
    throw InputError("the URL does not end with the whole path of a socket, or that and ?db=N",
                     "write it as in redis+unix:///run/redis/redis.sock, with three slashes");
  }
  if (path.size() >= sizeof sockaddr_un().sun_path)
    throw InputError("the path of a socket has at most 107 bytes");
  redis.hosts = {{std::string(path), 0}};
  redis.database = *database;
  return redis;
}

}  // namespace

RedisPolicy parse_redis_url(std::string_view url) {
  if (url.find("://") == std::string_view::npos) refuse_scheme();
  const std::string scheme = lowercase(take_until(url, "://"));
  if (scheme == "unix" || scheme == "redis+unix" || scheme == "valkey+unix")
    return parse_socket_url(url);
  RedisPolicy redis = parse_redis_scheme(scheme);
  take_login(url, redis);
  refuse_options(url);

  const bool sentinel = redis.topology == Topology::kSentinel;
  redis.hosts = parse_hosts(take_until(url, "/"), sentinel ? 26379 : 6379, "redis");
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

bool is_memcached_url(std::string_view url) { return after_prefix(url, "memcache").has_value(); }

std::vector<HostPort> parse_memcached_url(std::string_view url) {
  constexpr std::size_t kMostServers = 64;
  const std::string scheme = lowercase(take_until(url, "://"));
  const std::string keep_private = "keep Memcached on a private network, or use Redis";
  if (scheme == "memcacheds") throw InputError("Memcached is reached without TLS", keep_private);
  if (scheme != "memcached" && scheme != "memcache") refuse_scheme();
  if (url.find('@') != std::string_view::npos) {
    throw InputError("Memcached's login (SASL) does not cover the commands that counters need",
                     keep_private);
  }
  refuse_options(url);
  std::vector<HostPort> servers = parse_hosts(take_until(url, "/"), 11211, "memcached");
  if (!url.empty())
    throw InputError("Memcached has no databases", "use store.prefix to keep data apart");
  if (servers.size() > kMostServers) throw InputError("the URL names more than 64 servers");
  for (HostPort& server : servers) {
    // A server's name decides which keys it gets, so every host must spell it alike.
    const auto address = parse_address(server.host);
    server.host = address ? to_string(*address) : lowercase(server.host);
  }
  for (const HostPort& server : servers) {
    if (std::ranges::count(servers, server) > 1)
      throw InputError("the URL names a server twice", "name each once; they get equal shares");
  }
  return servers;
}

}  // namespace headgate::config
