#pragma once

#include <memory>
#include <optional>
#include <string>

#include "net/redis_options.hpp"
#include "transport/stream/byte_stream.hpp"

// The passwords and the certificates come from files that may be replaced while clients run.
namespace headgate::redis {

struct Credentials {
  std::string password;
  std::string sentinel_password;
  std::shared_ptr<TlsSettings> tls;
};

// Every client of this process uses these from its next connection on; open ones stay. Throws
// InputError if the certificates cannot be read.
void renew_credentials(const RedisPolicy& policy);

// Nothing until they are first renewed. Any thread may call.
std::optional<Credentials> renewed_credentials();

}  // namespace headgate::redis
