#include "net/redis_options.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace headgate {

std::string name_of(const HostPort& server) {
  if (server.is_unix_socket()) return printable(server.host);
  const bool is_ipv6 = server.host.find(':') != std::string::npos;
  return fmt::format(fmt::runtime(is_ipv6 ? "[{}]:{}" : "{}:{}"), printable(server.host),
                     server.port);
}

}  // namespace headgate
