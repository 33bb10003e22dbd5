#pragma once

#include <string_view>
#include <vector>

#include "net/redis_options.hpp"

// These throw InputError with no place. A URL may hold a password, so no message quotes any of it.
namespace headgate::config {

RedisPolicy parse_redis_url(std::string_view url);

// Whether it is meant as one, however faulty.
bool is_memcached_url(std::string_view url);
std::vector<HostPort> parse_memcached_url(std::string_view url);

}  // namespace headgate::config
