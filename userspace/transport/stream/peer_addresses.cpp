#include "transport/stream/peer_addresses.hpp"

#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>

namespace headgate {
namespace {

struct PeerUse {
  std::size_t users = 0;
  std::chrono::steady_clock::time_point last_left_at;
};

struct Peers {
  std::mutex mutex;
  std::map<Address, PeerUse> uses;
};

Peers& all_peers() {
  static Peers peers;
  return peers;
}

}  // namespace

PeerInUse::PeerInUse(Address address) : address_(address) {
  const std::scoped_lock lock(all_peers().mutex);
  ++all_peers().uses[address_].users;
}

PeerInUse::~PeerInUse() {
  const std::scoped_lock lock(all_peers().mutex);
  PeerUse& use = all_peers().uses.find(address_)->second;
  --use.users;
  use.last_left_at = std::chrono::steady_clock::now();
}

std::vector<Address> peer_addresses() {
  const auto forget_before = std::chrono::steady_clock::now() - std::chrono::minutes(1);
  const std::scoped_lock lock(all_peers().mutex);
  std::erase_if(all_peers().uses, [&](const auto& peer) {
    return peer.second.users == 0 && peer.second.last_left_at < forget_before;
  });
  std::vector<Address> addresses;
  addresses.reserve(all_peers().uses.size());
  for (const auto& [address, use] : all_peers().uses) addresses.push_back(address);
  return addresses;
}

}  // namespace headgate
