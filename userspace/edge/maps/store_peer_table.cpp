#include "edge/maps/store_peer_table.hpp"

#include <bpf/bpf.h>

#include <chrono>
#include <utility>

#include "edge/compile/address_halves.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/state.h"

namespace headgate {

StorePeerTable::StorePeerTable(FileDescriptor map, std::uint64_t now_ns)
    : map_(std::move(map)),
      inherited_until_ns_(now_ns + std::chrono::nanoseconds(std::chrono::minutes(1)).count()) {
  for_each_entry<hg_address, std::uint8_t>(fd(), [this](const hg_address& key, std::uint8_t) {
    inherited_.insert(join_halves(key.high, key.low));
  });
}

void StorePeerTable::replace(std::span<const Address> peers) {
  std::set<Address> wanted;
  for (const Address peer : peers) wanted.insert(unmap_nat64(peer));
  for (const Address peer : std::set(current_))
    if (!wanted.contains(peer)) erase(peer);
  for (const Address peer : wanted) {
    const hg_address key{high_half(peer), low_half(peer)};
    const std::uint8_t unused = 0;
    if (bpf_map_update_elem(fd(), &key, &unused, BPF_ANY) != 0)
      throw_errno("exempt the store at " + to_string(peer) + " from bans");
    current_.insert(peer);
    inherited_.erase(peer);
  }
}

void StorePeerTable::forget_inherited(std::uint64_t now_ns) {
  while (now_ns >= inherited_until_ns_ && !inherited_.empty()) erase(*inherited_.begin());
}

void StorePeerTable::erase(Address peer) {
  const hg_address key{high_half(peer), low_half(peer)};
  if (bpf_map_delete_elem(fd(), &key) != 0 && errno != ENOENT)
    throw_errno("make the edge forget the store at " + to_string(peer));
  current_.erase(peer);
  inherited_.erase(peer);
}

}  // namespace headgate
