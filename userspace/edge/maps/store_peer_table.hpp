#pragma once

#include <cstdint>
#include <set>
#include <span>

#include "base/file_descriptor.hpp"
#include "net/address.hpp"

namespace headgate {

// The addresses of the daemon's store, which the program exempts from bans.
class StorePeerTable {
 public:
  // Takes over what the map holds, and keeps that for a minute: a daemon that has just started has
  // yet to resolve names and to hear from Sentinel or the cluster.
  StorePeerTable(FileDescriptor map, std::uint64_t now_ns);

  [[nodiscard]] int fd() const { return map_.get(); }

  void replace(std::span<const Address> peers);
  void forget_inherited(std::uint64_t now_ns);

 private:
  void erase(Address peer);

  FileDescriptor map_;
  std::set<Address> current_;
  std::set<Address> inherited_;  // in the map, and not named since
  std::uint64_t inherited_until_ns_;
};

}  // namespace headgate
