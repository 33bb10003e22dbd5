#pragma once

#include <set>

#include "base/file_descriptor.hpp"
#include "net/address.hpp"

namespace headgate {

// The addresses of this network namespace, in the map that tells the program what to defend.
class OwnAddresses {
 public:
  OwnAddresses();

  [[nodiscard]] int fd() const { return map_.get(); }
  // Costs one system call unless an address has come or gone.
  void follow_changes();

 private:
  void read_all();

  FileDescriptor map_;
  FileDescriptor changes_;
  std::set<Address> stored_;
  bool is_outdated_ = true;
};

}  // namespace headgate
