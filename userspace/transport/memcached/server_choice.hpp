#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "net/redis_options.hpp"

namespace headgate::memcached {

// Consistent hashing, by rendezvous: a key goes to the server whose name scores highest with it. So
// the order of the servers means nothing, and one that joins or leaves moves only its own share.
// A server that is down keeps its keys, or hosts that disagree about it would count in two places.
class ServerChoice {
 public:
  explicit ServerChoice(std::span<const HostPort> servers);

  // Its position among the servers.
  [[nodiscard]] std::size_t server_of(std::string_view key) const;

 private:
  std::vector<std::uint64_t> name_hashes_;
};

}  // namespace headgate::memcached
