#include "transport/memcached/server_choice.hpp"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <string>

namespace headgate::memcached {

ServerChoice::ServerChoice(std::span<const HostPort> servers) {
  for (const HostPort& server : servers) {
    const std::string name = server.host + ':' + std::to_string(server.port);
    name_hashes_.push_back(XXH3_64bits(name.data(), name.size()));
  }
}

std::size_t ServerChoice::server_of(std::string_view key) const {
  const std::uint64_t key_hash = XXH3_64bits(key.data(), key.size());
  const auto score = [key_hash](std::uint64_t name_hash) {
    const std::array both{name_hash, key_hash};
    return XXH3_64bits(both.data(), sizeof both);
  };
  return std::ranges::max_element(name_hashes_, {}, score) - name_hashes_.begin();
}

}  // namespace headgate::memcached
