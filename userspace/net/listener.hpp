#pragma once

#include <cstdint>
#include <string>

#include "base/file_descriptor.hpp"
#include "net/address.hpp"

namespace headgate {

struct ListenAddress {
  std::string unix_path;  // empty for TCP
  Address address;
  std::uint16_t port = 0;
  bool operator==(const ListenAddress&) const = default;
};

// "127.0.0.1:7429", "[::1]:7429" or "unix:PATH".
std::string to_string(const ListenAddress& address);

// A listening socket. A Unix one gets mode 0660, and replaces a file that nothing listens on.
FileDescriptor open_listener(const ListenAddress& address);

struct TlsIdentity {
  std::string certificate_pem;
  std::string key_pem;
};

}  // namespace headgate
